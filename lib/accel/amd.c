/* AMD. ROCr numbers the KFD nodes that it can open and applies its mask; HIP then applies its own
 * to what is left. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "accel/accel.h"
#include "machine/islands.h"

#define NODES "/sys/devices/virtual/kfd/kfd/topology/nodes"
#define ROCR "ROCR_VISIBLE_DEVICES"
#define HIP "HIP_VISIBLE_DEVICES"
#define CUDA "CUDA_VISIBLE_DEVICES"

static unsigned long long property(const char *properties, const char *name)
{
    char value[32];
    rw_keyed_value(properties, name, value, sizeof value);
    return strtoull(value, NULL, 10);
}

static void name_render_node(const char *properties, char name[static 32])
{
    snprintf(name, 32, "renderD%llu", property(properties, "drm_render_minor"));
}

/* A partition's render node belongs to no PCI function. Its location then serves, less the low
 * bits, in which the kernel puts the partition's number. */
static void find_address(const struct rw_discovery *discovery, const char *properties,
                         const char *render_node, char address[static RW_PCI_SIZE])
{
    unsigned location = (unsigned)property(properties, "location_id");
    if (!rw_sysfs_address(discovery, address, "/sys/class/drm/%s/device", render_node))
        snprintf(address, RW_PCI_SIZE, "%04x:%02x:%02x.0", (unsigned)property(properties, "domain"),
                 location >> 8 & 0xff, location >> 3 & 0x1f);
}

/* A card's partitions share its unique_id and address, and a cgroup may hide any of them. So the
 * number must come from the kernel, which puts it over the function in the location. */
static int find_partition(const struct rw_discovery *discovery, const char *properties,
                          const char *address)
{
    unsigned long function = strtoul(strchr(address, '.') + 1, NULL, 16);
    int number = (int)(property(properties, "location_id") & 7 & ~function);
    struct rw_attribute mode =
        rw_sysfs_attribute(discovery, RW_PCI_DEVICES "%s/current_compute_partition", address);
    bool is_split = strlen(mode.text) == strlen("CPX") && strcmp(mode.text, "SPX") != 0;
    return number > 0 || is_split ? number : RW_UNKNOWN;
}

/* For those that the location left out: a card's first, and all under a kernel that gives its
 * partitions one location. */
static void number_partition(struct rw_device *device, struct rw_device *before)
{
    before->partition = RW_MAX(before->partition, 0);
    if (device->partition <= 0)
        device->partition = before->partition + 1;
}

static void add_node(const struct rw_discovery *discovery, const char *node, int *index)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer buffer = {0};
    const char *properties = rw_sysfs_read(discovery, &buffer, NODES "/%s/properties", node);
    if (property(properties, "simd_count") == 0)
        return; /* a CPU, or a GPU that the cgroup hides */
    char render_node[32], address[RW_PCI_SIZE];
    name_render_node(properties, render_node);
    find_address(discovery, properties, render_node, address);
    int sibling = rw_find_device(discovery->machine, address);
    struct rw_device *device = rw_sysfs_add_device(discovery, RW_AMD, address);
    device->partition = find_partition(discovery, properties, address);
    if (sibling != RW_UNKNOWN)
        number_partition(device, &discovery->machine->devices[sibling]);
    device->integrated =
        rw_amd_is_integrated(device->product, property(properties, "gfx_target_version"),
                             property(properties, "cpu_cores_count") > 0);
    if (property(properties, "unique_id"))
        snprintf(device->uuid, sizeof device->uuid, "GPU-%016llx",
                 property(properties, "unique_id"));
    rw_copy_printable(device->model, sizeof device->model,
                      rw_sysfs_read(discovery, &buffer, RW_PCI_DEVICES "%s/product_name", address));
    rw_sysfs_check_device(discovery, device, "/dev", "kfd");
    rw_sysfs_check_device(discovery, device, "/dev/dri", render_node);
    if (!*device->problem)
        device->index = (*index)++;
}

/* A row is a GPU: address, UUID, model, product id. */
static void add_from_rocr(const struct rw_discovery *discovery, char *row, int index)
{
    struct rw_device *device = rw_sysfs_add_device(discovery, RW_AMD, rw_probe_field(&row));
    const char *uuid = rw_probe_field(&row);
    if (strcmp(uuid, "GPU-XX") != 0) /* its word for none */
        rw_copy_printable(device->uuid, sizeof device->uuid, uuid);
    rw_copy_printable(device->model, sizeof device->model, rw_probe_field(&row));
    rw_pci_describe(device, rw_pci_number(rw_probe_field(&row)));
    device->index = index;
}

/* On Linux ROCr needs KFD's topology as we do, so its failure tells why the job has no GPU. */
static void ask_rocr(const struct rw_discovery *discovery)
{
    RW_AUTO(rw_strings_free) struct rw_strings rows = {0};
    bool has_kfd = rw_sysfs_access(discovery, F_OK, "/dev/kfd") == 0;
    rw_error why;
    if (!has_kfd && !rw_is_wsl(discovery))
        return;
    if (rw_probe_quietly(discovery, "hsa", &rows, &why))
        for (size_t i = 0; i < rows.count; i++)
            add_from_rocr(discovery, rows.at[i], (int)i);
    else if (has_kfd)
        rw_strings_add(&discovery->machine->warnings,
                       "there is /dev/kfd, but ROCm finds no GPU without " NODES
                       "; mount the host's /sys (%s)",
                       why.text);
}

static void discover(const struct rw_discovery *discovery)
{
    RW_AUTO(rw_strings_free) struct rw_strings nodes = rw_sysfs_list(discovery, "", NODES);
    int index = 0;
    for (size_t i = 0; i < nodes.count; i++)
        add_node(discovery, nodes.at[i], &index);
    if (nodes.count == 0)
        ask_rocr(discovery);
}

struct kfd_node {
    unsigned long long number, hive;
    int card; /* a device at its address; RW_UNKNOWN for a CPU or a hidden GPU */
};

static struct kfd_node read_node(const struct rw_discovery *discovery, const char *name)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer buffer = {0};
    const char *properties = rw_sysfs_read(discovery, &buffer, NODES "/%s/properties", name);
    struct kfd_node node = {strtoull(name, NULL, 10), property(properties, "hive_id"), RW_UNKNOWN};
    char render_node[32], address[RW_PCI_SIZE];
    if (property(properties, "simd_count") == 0)
        return node;
    name_render_node(properties, render_node);
    find_address(discovery, properties, render_node, address);
    node.card = rw_find_device(discovery->machine, address);
    return node;
}

/* False if the node lists no links at all, not even that to its CPU. */
static bool follow_io_links(const struct rw_discovery *discovery, const struct kfd_node *from,
                            const struct kfd_node *nodes, size_t count)
{
    enum { TYPE_XGMI = 11 };
    RW_AUTO(rw_buffer_free) struct rw_buffer buffer = {0};
    RW_AUTO(rw_strings_free)
    struct rw_strings links = rw_sysfs_list(discovery, "", NODES "/%llu/io_links", from->number);
    for (size_t i = 0; i < links.count; i++) {
        const char *link = rw_sysfs_read(discovery, &buffer, NODES "/%llu/io_links/%s/properties",
                                         from->number, links.at[i]);
        unsigned long long type = property(link, "type"), to = property(link, "node_to");
        for (size_t n = 0; type == TYPE_XGMI && n < count; n++)
            if (nodes[n].number == to)
                rw_island_join(discovery->machine, from->card, nodes[n].card);
    }
    return links.count > 0;
}

/* A hive is the GPUs that are wired together. A virtual machine may be allowed only some of those
 * links, so the hive counts only where the links are not listed. */
static void discover_links(const struct rw_discovery *discovery)
{
    RW_AUTO(rw_strings_free) struct rw_strings names = rw_sysfs_list(discovery, "", NODES);
    RW_SCOPED struct kfd_node *nodes = rw_zeroed(names.count, sizeof *nodes);
    for (size_t i = 0; nodes && i < names.count; i++)
        nodes[i] = read_node(discovery, names.at[i]);
    for (size_t i = 0; nodes && i < names.count; i++) {
        rw_island_begin(discovery->machine, nodes[i].card);
        if (nodes[i].hive == 0 || follow_io_links(discovery, &nodes[i], nodes, names.count))
            continue;
        for (size_t other = 0; other < names.count; other++)
            if (nodes[other].hive == nodes[i].hive)
                rw_island_join(discovery->machine, nodes[i].card, nodes[other].card);
    }
}

static bool starts_uuid(const struct rw_device *device, struct rw_span entry)
{
    return strncasecmp(device->uuid, entry.start, entry.length) == 0;
}

/* A number in C's syntax, or the start of just one UUID in either case. */
static size_t find_for_rocr(const struct rw_view *view, struct rw_span entry)
{
    if (entry.length > 4 && strncasecmp(entry.start, "GPU-", 4) == 0)
        return rw_view_find_only(view, entry, starts_uuid);
    char *end;
    long number = strtol(entry.start, &end, 0);
    bool is_number = entry.length > 0 && end == entry.start + entry.length;
    return is_number ? rw_view_find(view, number) : view->count;
}

/* A number exactly as printf would write it, or the first UUID that starts so. */
static size_t find_for_hip(const struct rw_view *view, struct rw_span entry)
{
    size_t found = view->count;
    bool is_uuid = rw_starts_with(entry.start, "GPU-");
    for (size_t i = 0; i < view->count; i++) {
        const struct rw_unit *unit = &view->units[i];
        bool matches = is_uuid ? strncmp(unit->device->uuid, entry.start, entry.length) == 0
                               : rw_span_is(entry, unit->entry);
        if (matches && (found == view->count || unit->number < view->units[found].number))
            found = i;
    }
    return found;
}

/* Both lists end at an entry that names nothing. A repeat ends ROCr's, and HIP skips it. */
static void apply_mask(struct rw_view *view, const char *variable, const char *mask)
{
    bool is_rocr = strcmp(variable, ROCR) == 0;
    size_t kept = 0;
    struct rw_span entry;
    for (const char *rest = mask; rw_next_field(&rest, ',', &entry);) {
        size_t at = is_rocr ? find_for_rocr(view, rw_span_trim(entry)) : find_for_hip(view, entry);
        if (at == view->count) {
            rw_view_ignore_rest(view, variable, mask, entry, RW_ENDS_LIST);
            break;
        }
        if (rw_view_keep(view, at, &kept))
            continue;
        if (is_rocr) {
            rw_view_ignore_rest(view, variable, mask, entry, "the list ends at a repeated device");
            break;
        }
        rw_view_ignore(view, variable, mask, entry, "it repeats a device");
    }
    rw_view_step(view, kept, variable, mask);
}

static bool see(struct rw_view *view, const struct rw_env *env, rw_error *error)
{
    const char *first = rw_env_get(env, ROCR), *variable = rw_env_get(env, HIP) ? HIP : CUDA;
    const char *second = rw_env_get(env, variable);
    (void)error;
    if (first)
        apply_mask(view, ROCR, first);
    rw_view_renumber(view);
    size_t between = view->count;
    if (second)
        apply_mask(view, variable, second);
    const char *cudas = rw_env_get(env, CUDA);
    if (second && cudas && strcmp(second, cudas) != 0)
        rw_view_ignore(view, CUDA, cudas, (struct rw_span){cudas, strlen(cudas)},
                       HIP " is set, and takes its place");
    if (first && view->count < between)
        view->hint = "The second mask counts from 0 within what " ROCR " left; set only one.";
    return true;
}

const struct rw_accel rw_amd = {
    .name = "rocm",
    .maker = "AMD",
    .device_type = "cuda",
    .backend = "nccl",
    .link = "xGMI",
    .masks = {ROCR, HIP, CUDA},
    /* HIP reads its own first. Ray and PyTorch look at CUDA's too, and want the two to agree. */
    .own_masks = {HIP, CUDA},
    .masks_can_hide_all = true,
    .masks_have_order = true,
    .discover = discover,
    .discover_links = discover_links,
    .see = see,
    .drivers = {"amdgpu"},
    .version_file = "/sys/module/amdgpu/version",
    .is_in_kernel = true,
    .minds_iommu = true,
    .compute_node = "/dev/kfd",
    .how_to_install = "Install AMD's driver for this kernel, and run 'modprobe amdgpu'.",
    .docker_flags = "--device /dev/kfd --device /dev/dri",
    .kubernetes_resource = "amd.com/gpu",
};
