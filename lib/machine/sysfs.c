#include "machine/sysfs.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

/* Fills `path` from the format and arguments of the function that it is used in. */
#define FORMAT_PATH(path, discovery, format)                                      \
    do {                                                                          \
        va_list args;                                                             \
        va_start(args, format);                                                   \
        rw_copy_text(path, sizeof(path), (discovery)->root);                      \
        vsnprintf(strchr(path, '\0'), sizeof(path) - strlen(path), format, args); \
        va_end(args);                                                             \
    } while (0)

static const char *read_text(const char *path, struct rw_buffer *text)
{
    rw_buffer_truncate(text, 0);
    errno = 0;
    if (!rw_read_file(path, 1 << 20, text))
        return "";
    if (text->length > 0 && text->data[text->length - 1] == '\n')
        rw_buffer_truncate(text, text->length - 1);
    return rw_buffer_text(text);
}

const char *rw_sysfs_read(const struct rw_discovery *discovery, struct rw_buffer *text,
                          const char *format, ...)
{
    char path[PATH_MAX];
    FORMAT_PATH(path, discovery, format);
    return read_text(path, text);
}

struct rw_attribute rw_sysfs_attribute(const struct rw_discovery *discovery, const char *format,
                                       ...)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    struct rw_attribute attribute;
    char path[PATH_MAX];
    FORMAT_PATH(path, discovery, format);
    rw_copy_text(attribute.text, sizeof attribute.text, read_text(path, &text));
    return attribute;
}

int rw_sysfs_number(const struct rw_discovery *discovery, int limit, const char *format, ...)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    char path[PATH_MAX];
    int64_t number;
    FORMAT_PATH(path, discovery, format);
    return rw_parse_integer(read_text(path, &text), 0, limit, &number) ? (int)number : RW_UNKNOWN;
}

static int compare_names(const void *a, const void *b)
{
    return rw_natural_compare(*(char *const *)a, *(char *const *)b);
}

struct rw_strings rw_sysfs_list(const struct rw_discovery *discovery, const char *prefix,
                                const char *format, ...)
{
    char path[PATH_MAX];
    FORMAT_PATH(path, discovery, format);
    struct rw_strings names = {0};
    DIR *folder = opendir(path);
    if (!folder)
        return names;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && rw_starts_with(entry->d_name, prefix))
            rw_strings_add(&names, "%s", entry->d_name);
    closedir(folder);
    if (names.count > 1)
        qsort(names.at, names.count, sizeof *names.at, compare_names);
    discovery->machine->warnings.failed |= names.failed; /* normalizing reports it */
    return names;
}

int rw_sysfs_access(const struct rw_discovery *discovery, int mode, const char *format, ...)
{
    char path[PATH_MAX];
    FORMAT_PATH(path, discovery, format);
    return access(path, mode) == 0 ? 0 : errno;
}

bool rw_is_wsl(const struct rw_discovery *discovery)
{
    return rw_sysfs_access(discovery, F_OK, "/dev/dxg") == 0;
}

bool rw_sysfs_address(const struct rw_discovery *discovery, char address[static RW_PCI_SIZE],
                      const char *format, ...)
{
    char path[PATH_MAX], real[PATH_MAX];
    FORMAT_PATH(path, discovery, format);
    if (!realpath(path, real))
        return false;
    for (char *slash; (slash = strrchr(real, '/')); *slash = '\0')
        if (rw_pci_parse(slash + 1, address))
            return true;
    return false;
}

int rw_sysfs_check_node(const struct rw_discovery *discovery, const char *folder, const char *name,
                        char *problem, size_t size)
{
    int failure = rw_sysfs_access(discovery, R_OK | W_OK, "%s/%s", folder, name);
    const char *why = failure == ENOENT   ? "is missing: a container must be given it"
                      : failure == EACCES ? "is closed to this user: join the group that owns it"
                                          : "is withheld by the job's cgroup";
    if (failure)
        snprintf(problem, size, "%s/%s %s", folder, name, why);
    return failure;
}

void rw_sysfs_check_device(const struct rw_discovery *discovery, struct rw_device *device,
                           const char *folder, const char *name)
{
    int failure =
        rw_sysfs_check_node(discovery, folder, name, device->problem, sizeof device->problem);
    device->open_errno = failure ? failure : device->open_errno;
}

static int enter_bridge(rw_machine *machine, const char *name, bool host, int parent)
{
    for (size_t i = 0; i < machine->bridge_count; i++)
        if (machine->bridges[i].parent == parent && !strcmp(machine->bridges[i].name, name))
            return (int)i;
    return rw_machine_add_bridge(machine, name, host, parent);
}

/* A function's real path spells out its bridges: /sys/devices/pci0000:16/0000:16:02.0/... */
static void find_bridge(const struct rw_discovery *discovery, struct rw_site *site)
{
    char path[PATH_MAX], real[PATH_MAX], address[RW_PCI_SIZE], *rest;
    snprintf(path, sizeof path, "%s" RW_PCI_DEVICES "%s", discovery->root, site->pci);
    if (!realpath(path, real))
        return;
    for (char *name = strtok_r(real, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        bool host = rw_starts_with(name, "pci") && strchr(name, ':');
        if (host || (rw_pci_parse(name, address) && strcmp(address, site->pci) != 0))
            site->bridge = enter_bridge(discovery->machine, name, host, site->bridge);
    }
}

struct rw_site rw_sysfs_locate(const struct rw_discovery *discovery, const char *address)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    struct rw_site site = RW_NOWHERE;
    if (!rw_pci_parse(address, site.pci))
        return site;
    site.numa =
        rw_sysfs_number(discovery, RW_MAX_NUMA - 1, RW_PCI_DEVICES "%s/numa_node", site.pci);
    rw_cpus_parse_list(rw_sysfs_read(discovery, &text, RW_PCI_DEVICES "%s/local_cpulist", site.pci),
                       &site.cpus);
    site.cpus = rw_cpus_common(&site.cpus, &discovery->machine->cpus);
    find_bridge(discovery, &site);
    return site;
}

static int read_id(const struct rw_discovery *discovery, const char *address, const char *name)
{
    return rw_pci_number(rw_sysfs_attribute(discovery, RW_PCI_DEVICES "%s/%s", address, name).text);
}

struct rw_pci_ids rw_sysfs_ids(const struct rw_discovery *discovery, const char *address)
{
    int class = read_id(discovery, address, "class");
    return (struct rw_pci_ids){class == RW_UNKNOWN ? class : class >> 8,
                               read_id(discovery, address, "vendor"),
                               read_id(discovery, address, "device")};
}

struct rw_device *rw_sysfs_add_device(const struct rw_discovery *discovery, enum rw_vendor vendor,
                                      const char *address)
{
    struct rw_site site = rw_sysfs_locate(discovery, address);
    struct rw_device *device = rw_machine_add_device(discovery->machine, vendor, &site);
    rw_pci_describe(device, read_id(discovery, site.pci, "device"));
    return device;
}

bool rw_keyed_value(const char *text, const char *key, char *value, size_t size)
{
    size_t length = strlen(key);
    struct rw_span line;
    while (rw_next_field(&text, '\n', &line)) {
        if (line.length <= length || !rw_starts_with(line.start, key) ||
            !strchr(": ", line.start[length]))
            continue;
        line = rw_span_trim((struct rw_span){line.start + length + 1, line.length - length - 1});
        snprintf(value, size, "%.*s", (int)line.length, line.start);
        return true;
    }
    *value = '\0';
    return false;
}
