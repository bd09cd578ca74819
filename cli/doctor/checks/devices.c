/* Accelerators that are on the bus and yet out of the job's reach, and the masks. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "doctor/checks/checks.h"

/* One vendor's discrete devices, by address. */
struct inventory {
    const struct rw_accel *accel;
    struct rw_strings driverless, lent, hidden, closed;
    const struct rw_device *first_closed;
    size_t usable;
    size_t lost; /* those out of reach, less the one that drives the screen */
};

static void inventory_free(struct inventory *found)
{
    rw_strings_free(&found->driverless);
    rw_strings_free(&found->lent);
    rw_strings_free(&found->hidden);
    rw_strings_free(&found->closed);
}

bool drives_screen(const struct local_host *host, const char *address)
{
    return rw_sysfs_number(&host->files, 1, RW_PCI_DEVICES "%s/boot_vga", address) == 1;
}

bool is_in_sysfs(const struct local_host *host, const struct rw_device *device)
{
    return *device->site.pci &&
           rw_sysfs_access(&host->files, F_OK, RW_PCI_DEVICES "%s", device->site.pci) == 0;
}

static void count_function(const struct local_host *host, const char *address,
                           struct inventory *by_vendor)
{
    struct rw_pci_ids ids = rw_sysfs_ids(&host->files, address);
    enum rw_vendor vendor;
    if (!rw_pci_is_accelerator(ids, &vendor) ||
        rw_find_device(host->machine, address) != RW_UNKNOWN)
        return;
    struct rw_device device = {.vendor = (int)vendor};
    rw_copy_text(device.site.pci, sizeof device.site.pci, address);
    rw_pci_describe(&device, ids.product);
    /* A virtual function is a part of a card that is counted already. */
    if (device.integrated ||
        rw_sysfs_access(&host->files, F_OK, RW_PCI_DEVICES "%s/physfn", address) == 0)
        return;
    char path[PATH_MAX], target[PATH_MAX] = "";
    snprintf(path, sizeof path, "%s" RW_PCI_DEVICES "%s/driver", host->files.root, address);
    const char *driver = readlink(path, target, sizeof target - 1) > 0 ? basename(target) : "";
    struct inventory *found = &by_vendor[vendor];
    found->lost += !drives_screen(host, address);
    if (rw_name_position(found->accel->drivers, driver) != RW_UNKNOWN)
        rw_strings_add(&found->hidden, "%s", address);
    else if (strstr(driver, "vfio") || strcmp(driver, "pci-stub") == 0)
        rw_strings_add(&found->lent, "%s (%s)", address, driver);
    else
        rw_strings_add(&found->driverless, "%s (%s)", address, *driver ? driver : "no driver");
}

static void take_inventory(const struct local_host *host, struct inventory *by_vendor)
{
    RW_AUTO(rw_strings_free)
    struct rw_strings functions = rw_sysfs_list(&host->files, "", RW_PCI_DEVICES);
    for (size_t i = 0; i < functions.count; i++)
        count_function(host, functions.at[i], by_vendor);
    for (size_t i = 0; i < host->machine->device_count; i++) {
        const struct rw_device *device = &host->machine->devices[i];
        struct inventory *found = &by_vendor[device->vendor];
        if (device->integrated)
            continue;
        found->usable += !*device->problem;
        if (!*device->problem)
            continue;
        rw_strings_add(&found->closed, "%s", device->site.pci);
        found->lost += !drives_screen(host, device->site.pci);
        found->first_closed = found->first_closed ? found->first_closed : device;
    }
}

/* By a mask that asks for no device, or by a backend for CPUs. */
static bool does_without(const rw_request *request, const struct rw_accel *accel)
{
    for (const char *const *mask = accel->masks; accel->masks_can_hide_all && *mask; mask++) {
        const char *value = rw_env_get(&request->env, *mask);
        if (value && (!*value || !strcmp(value, "-1") || !strcmp(value, "NoDevFiles")))
            return true;
    }
    return request->backend == RW_BACKEND_GLOO;
}

/* Having only some of a host's devices is what a scheduler is for. Having none is a mistake. */
static enum severity severity_of(const struct inventory *found, bool has_any,
                                 const rw_request *request)
{
    if (has_any || does_without(request, found->accel))
        return SEVERITY_NOTE;
    return found->lost > 0 ? SEVERITY_ERROR : SEVERITY_WARNING;
}

static void check_drivers(const struct inventory *found, enum severity severity, json_t *findings)
{
    const char *maker = found->accel->maker;
    bool has_failed = found->usable > 0 && found->lost > 0; /* No scheduler does that. */
    if (found->driverless.count > 0)
        finding_add(findings, has_failed ? SEVERITY_WARNING : severity, "driver-missing",
                    SEEN("%s's driver does not have %s.", maker, briefly(&found->driverless).text),
                    WHY("No program can compute on a card without it."),
                    REMEDY("%s 'dmesg' says why a driver turned a card down.",
                           found->accel->how_to_install));
    if (found->lent.count > 0)
        finding_add(
            findings, severity, "device-lent",
            SEEN("%s devices are set aside for virtual machines: %s.", maker,
                 briefly(&found->lent).text),
            WHY("No program on this host can compute on them."),
            REMEDY("Run the job in the virtual machine, or take them back: 'driverctl "
                   "unset-override ADDRESS', and no vfio-pci.ids or pci-stub.ids at boot."));
}

static json_t *how_to_get(const struct rw_accel *accel, bool lacks_group)
{
    return REMEDY("%sAsk for them: 'docker run %s', Slurm's --gpus-per-node, or a Kubernetes limit "
                  "on %s. For a job on CPUs, give --accelerator cpu.",
                  lacks_group ? "Join that group: 'sudo usermod -aG render,video $USER' and log in "
                                "again, or 'docker run --group-add' with its number. "
                              : "",
                  accel->docker_flags, accel->kubernetes_resource);
}

static void check_access(const struct inventory *found, enum severity severity, bool has_any,
                         json_t *findings)
{
    const struct rw_accel *accel = found->accel;
    const char *why = has_any ? "The job can use only the others, as is right if this is its share."
                              : "The job would run on the CPU, or fail to find a device.";
    if (found->hidden.count > 0)
        finding_add(findings, severity, "device-hidden",
                    SEEN("%s devices are on the bus, but hidden from this process: %s.",
                         accel->maker, briefly(&found->hidden).text),
                    WHY("%s", why), how_to_get(accel, false));
    if (found->first_closed)
        finding_add(findings, severity, "device-closed",
                    SEEN("%s devices cannot be opened: %s (%s).", accel->maker,
                         briefly(&found->closed).text, found->first_closed->problem),
                    WHY("%s", why), how_to_get(accel, found->first_closed->open_errno == EACCES));
}

static void note_devices(struct local_host *host)
{
    json_t *devices = rw_json_set(host->facts, "devices", json_array());
    for (size_t i = 0; i < host->view.count; i++) {
        const struct rw_device *device = host->view.units[i].device;
        json_t *entry = rw_json_append(devices, json_object());
        rw_json_set(entry, "vendor", rw_json_line(rw_vendor_names[device->vendor]));
        rw_json_set(entry, "model", rw_json_line(device->model));
        rw_json_set(entry, "pci", rw_json_line(device->site.pci));
    }
}

/* The checks that read sysfs find nothing wrong where there is none, which is not to pass them. */
static void check_bus(struct local_host *host)
{
    for (size_t i = 0; i < host->view.count; i++) {
        if (is_in_sysfs(host, host->view.units[i].device))
            continue;
        finding_add(host->findings, SEVERITY_UNCHECKED, "pci-unseen",
                    SEEN("/sys does not show the job's devices, as under gVisor and WSL."),
                    WHY("Their cores, NICs and PCI settings are not known, so no rank is bound. "
                        "The job can use them all the same."),
                    REMEDY("If that matters, run doctor outside the sandbox, or mount the host's "
                           "/sys."));
        return;
    }
}

void check_devices(struct local_host *host)
{
    note_devices(host);
    if (!host->machine->is_here || host->request->accelerator == RW_USE_CPU || !host->knows_devices)
        return;
    check_bus(host);
    struct inventory by_vendor[RW_VENDOR_COUNT] = {0};
    for (size_t v = 0; v < RW_COUNT(by_vendor); v++)
        by_vendor[v].accel = rw_accels[v];
    take_inventory(host, by_vendor);
    size_t usable = 0;
    for (size_t v = 0; v < RW_COUNT(by_vendor); v++)
        usable += by_vendor[v].usable;
    for (size_t v = 0; v < RW_COUNT(by_vendor); v++) {
        enum severity severity = severity_of(&by_vendor[v], usable > 0, host->request);
        check_drivers(&by_vendor[v], severity, host->findings);
        check_access(&by_vendor[v], severity, usable > 0, host->findings);
        inventory_free(&by_vendor[v]);
    }
}

/* How many devices the narrowest mask asks for; 0 without any. SYCL's selector is no plain list. */
static size_t count_asked(const struct rw_view *view, const struct rw_env *env)
{
    size_t least = 0;
    for (const char *const *mask = view->accel->masks; *mask; mask++) {
        size_t entries = 0;
        struct rw_span entry;
        const char *rest = rw_env_get(env, *mask);
        while (rest && !strchr(rest, ':') && rw_next_field(&rest, ',', &entry))
            entries += entry.length > 0;
        if (entries > 0 && (least == 0 || entries < least))
            least = entries;
    }
    return least;
}

/* One that leaves nothing by mistake is refused by placement, with the same steps. */
void check_masks(struct local_host *host)
{
    const struct rw_view *view = &host->view;
    if (!view->accel || (view->count == 0 && !view->on_purpose))
        return;
    RW_AUTO(rw_buffer_free) struct rw_buffer steps = {0};
    rw_strings_join(&view->steps, "; ", &steps);
    size_t asked = count_asked(view, &host->request->env);
    if (view->count > 0 && asked > view->count)
        finding_add(host->findings, SEVERITY_WARNING, "mask-wrong",
                    SEEN("a mask names %zu devices, but %s.", asked, rw_buffer_text(&steps)),
                    WHY("A rank that counts on the others fails with 'invalid device ordinal'."),
                    REMEDY("%s", view->hint
                                     ? view->hint
                                     : "Correct or unset the mask. In a container or a Slurm job, "
                                       "devices count from 0 among those that it was given."));
    else if (view->ignored.count > 0 && !host->quick) /* `run` has these from placement. */
        finding_add(
            host->findings, SEVERITY_WARNING, "mask-wrong", SEEN("%s.", view->ignored.at[0]),
            WHY("The job gets other devices than were meant, without a word from the runtime."),
            REMEDY("List each device by its number, with commas between, or unset the mask."));
    else if (!view->is_whole)
        finding_add(host->findings, SEVERITY_NOTE, "mask-narrows",
                    SEEN("%s.", rw_buffer_text(&steps)),
                    WHY(view->count ? "The job can use only those." : "The job runs on the CPU."),
                    REMEDY("To use them all, unset the variable. Where a scheduler set it, ask "
                           "that for more (Slurm's --gpus-per-node)."));
}
