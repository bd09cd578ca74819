/* NVIDIA. The driver is closed, so the mask follows its documentation and PyTorch's model of it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "accel/accel.h"
#include "machine/islands.h"

#define DRIVER "/proc/driver/nvidia/"
#define MASK "CUDA_VISIBLE_DEVICES"

/* Gives whether the kernel's files leave out something that NVML knows. */
static bool add_from_kernel(const struct rw_discovery *discovery, const char *address)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer buffer = {0};
    const char *text = rw_sysfs_read(discovery, &buffer, DRIVER "gpus/%s/information", address);
    struct rw_device *device = rw_sysfs_add_device(discovery, RW_NVIDIA, address);
    char value[128], minor[16], node[32];
    rw_keyed_value(text, "Model", value, sizeof value);
    rw_copy_printable(device->model, sizeof device->model, value);
    /* Until something initialises the GPU, its UUID is all question marks. */
    if (rw_keyed_value(text, "GPU UUID", value, sizeof value) && !strchr(value, '?'))
        rw_copy_printable(device->uuid, sizeof device->uuid, value);

    bool has_minor = rw_keyed_value(text, "Device Minor", minor, sizeof minor);
    snprintf(node, sizeof node, "nvidia%ld", strtol(minor, NULL, 10));
    if (rw_keyed_value(text, "GPU Excluded", value, sizeof value) && strcmp(value, "Yes") == 0)
        rw_copy_text(device->problem, sizeof device->problem, "the driver is told to exclude it");
    else if (has_minor)
        rw_sysfs_check_device(discovery, device, "/dev", node);
    RW_AUTO(rw_strings_free)
    struct rw_strings mig = rw_sysfs_list(discovery, "gi", DRIVER "capabilities/gpu%s/mig", minor);
    return !*device->problem && (!has_minor || !*device->uuid || mig.count > 0);
}

/* A MIG path starts with the card's UUID. */
static bool share_card(const struct rw_device *a, const struct rw_device *b)
{
    return *a->mig_path && strncmp(a->mig_path, b->mig_path, strcspn(a->mig_path, "/") + 1) == 0;
}

/* A row is a GPU or a MIG instance: address, UUID, model, MIG path. */
static void add_from_row(const struct rw_discovery *discovery, char *row)
{
    struct rw_device *device = rw_sysfs_add_device(discovery, RW_NVIDIA, rw_probe_field(&row));
    rw_copy_printable(device->uuid, sizeof device->uuid, rw_probe_field(&row));
    rw_copy_printable(device->model, sizeof device->model, rw_probe_field(&row));
    rw_copy_printable(device->mig_path, sizeof device->mig_path, rw_probe_field(&row));
}

/* A library lists by address even where it tells none, so its order then stands in for those. */
static void number_listed(struct rw_device *listed, size_t count)
{
    bool has_addresses = true;
    for (size_t i = 0; i < count; i++)
        has_addresses &= *listed[i].site.pci != '\0';
    for (size_t i = 0; i < count; i++) {
        bool is_sibling = i > 0 && share_card(&listed[i - 1], &listed[i]);
        if (*listed[i].mig_path)
            listed[i].partition = is_sibling ? listed[i - 1].partition + 1 : 0;
        if (!has_addresses)
            listed[i].index = i > 0 ? listed[i - 1].index + !is_sibling : 0;
    }
}

/* If so, `listed` gets the place that only `known` may have. */
static bool is_listed_as(const struct rw_device *known, struct rw_device *listed)
{
    if (*listed->site.pci)
        return strcmp(listed->site.pci, known->site.pci) == 0;
    if (!*known->uuid ||
        (strcmp(listed->uuid, known->uuid) != 0 && !rw_starts_with(listed->mig_path, known->uuid)))
        return false;
    listed->site = known->site;
    listed->product = known->product;
    return true;
}

/* A library lists just what this process can use. The devices that were known before give way to
 * its own, and those with an address that it leaves out stay as unusable. */
static void take_rows(const struct rw_discovery *discovery, const struct rw_strings *rows,
                      const char *library)
{
    rw_machine *machine = discovery->machine;
    size_t known = machine->device_count, kept = 0;
    for (size_t i = 0; i < rows->count; i++)
        add_from_row(discovery, rows->at[i]);
    if (machine->device_count > known)
        number_listed(machine->devices + known, machine->device_count - known);
    for (size_t i = 0; i < machine->device_count; i++) {
        struct rw_device *device = &machine->devices[i];
        bool gives_way = i < known && !*device->site.pci;
        for (size_t j = known; i < known && j < machine->device_count; j++)
            gives_way |= is_listed_as(device, &machine->devices[j]);
        if (i < known && !*device->problem)
            snprintf(device->problem, sizeof device->problem, "%s does not offer it", library);
        if (!gives_way)
            memmove(&machine->devices[kept++], device, sizeof *device);
    }
    machine->device_count = kept;
}

/* Whether what is known settles how many devices a rank has, under the mask. */
static bool can_count(const rw_machine *machine, const char *mask)
{
    bool by_uuid = mask && rw_starts_with(mask, "GPU-");
    bool lacks_instances = mask && rw_starts_with(mask, "MIG-"), has_usable = false;
    for (size_t i = 0; i < machine->device_count; i++) {
        const struct rw_device *device = &machine->devices[i];
        if (*device->problem)
            continue;
        if (!*device->uuid && (by_uuid || !*device->model))
            return false;
        lacks_instances &= !*device->mig_path;
        has_usable = true;
    }
    return has_usable && !lacks_instances;
}

/* Where GKE and WSL mount the driver's libraries. They are not loaded from there, since PyTorch
 * would not find them either. */
static const char *find_driver_folder(const struct rw_discovery *discovery)
{
    static const char *const folders[] = {"/usr/local/nvidia/lib64", "/usr/lib/wsl/lib"};
    for (size_t i = 0; i < RW_COUNT(folders); i++)
        if (rw_sysfs_access(discovery, F_OK, "%s/libcuda.so.1", folders[i]) == 0)
            return folders[i];
    return NULL;
}

static void warn_of_nvml(const struct rw_discovery *discovery, bool has_control, rw_error *why)
{
    const char *folder = find_driver_folder(discovery);
    if (folder && rw_starts_with(why->text, "libnvidia-ml.so.1:"))
        rw_error_set(why, "%s; add %s to LD_LIBRARY_PATH", why->text, folder);
    if (folder || has_control)
        rw_probe_warn(discovery->machine, "nvml", why->text);
}

/* CUDA is slow to start, so it is asked last. A Jetson needs neither library. */
static void ask_libraries(const struct rw_discovery *discovery, bool has_control, bool is_jetson)
{
    RW_AUTO(rw_strings_free) struct rw_strings from_nvml = {0}, from_cuda = {0};
    rw_error why;
    bool answered = rw_probe_quietly(discovery, "nvml", &from_nvml, &why);
    if (answered)
        take_rows(discovery, &from_nvml, "NVML");
    if (is_jetson)
        return;
    if (!can_count(discovery->machine, rw_env_get(discovery->env, MASK)) &&
        rw_probe(discovery, "cuda", false, &from_cuda) && from_cuda.count > 0)
        take_rows(discovery, &from_cuda, "CUDA");
    else if (!answered)
        warn_of_nvml(discovery, has_control, &why);
}

/* It is the first vendor, so the machine has no devices yet. */
static void discover_cards(const struct rw_discovery *discovery, bool is_jetson)
{
    RW_AUTO(rw_strings_free) struct rw_strings cards = rw_sysfs_list(discovery, "", DRIVER "gpus");
    bool has_control = rw_sysfs_access(discovery, F_OK, "/dev/nvidiactl") == 0;
    /* On a fresh boot the device files are yet to be made, which NVML does. Under gVisor and WSL
     * there are device files and nothing else. */
    bool incomplete = cards.count > 0 ? !has_control : has_control || rw_is_wsl(discovery);
    for (size_t i = 0; i < cards.count; i++)
        incomplete |= add_from_kernel(discovery, cards.at[i]);
    if (incomplete)
        ask_libraries(discovery, has_control, is_jetson);
}

/* Jetson's GPU is on no PCI bus, and has a driver of its own, nvgpu. This gives one of that
 * driver's files in /dev, or NULL. Until the GPU is first powered, it has only the file for that.
 */
static const char *find_nvgpu(const struct rw_discovery *discovery)
{
    static const char *const nodes[] = {"nvgpu/igpu0/ctrl", "nvhost-ctrl-gpu", "nvhost-gpu",
                                        "nvgpu/igpu0/power"};
    for (size_t i = 0; i < RW_COUNT(nodes); i++)
        if (rw_sysfs_access(discovery, F_OK, "/dev/%s", nodes[i]) == 0)
            return nodes[i];
    return NULL;
}

/* Before JetPack 6 there is no NVML to list a Jetson's GPU. */
static void discover(const struct rw_discovery *discovery)
{
    rw_machine *machine = discovery->machine;
    const char *node = find_nvgpu(discovery);
    discover_cards(discovery, node != NULL);
    for (size_t i = 0; i < machine->device_count; i++)
        if (!*machine->devices[i].problem)
            return;
    if (node)
        rw_sysfs_check_device(discovery, rw_machine_add_device(machine, RW_NVIDIA, &RW_NOWHERE),
                              "/dev", node);
}

/* A row is a GPU's address, and then the other end of each live link: an address or "switch". */
static void add_links(const struct rw_discovery *discovery, char *row, int *on_switch)
{
    rw_machine *machine = discovery->machine;
    int device = rw_find_device(machine, rw_probe_field(&row));
    rw_island_begin(machine, device);
    for (const char *end; *(end = rw_probe_field(&row));) {
        if (strcmp(end, "switch") == 0 || rw_pci_is_nvswitch(rw_sysfs_ids(discovery, end)))
            rw_island_join_switch(machine, device, on_switch);
        else
            rw_island_join(machine, device, rw_find_device(machine, end));
    }
}

static void discover_links(const struct rw_discovery *discovery)
{
    RW_AUTO(rw_strings_free) struct rw_strings rows = {0};
    int on_switch = RW_UNKNOWN;
    if (rw_probe(discovery, "nvml-links", false, &rows))
        for (size_t i = 0; i < rows.count; i++)
            add_links(discovery, rows.at[i], &on_switch);
}

static bool starts(const char *text, struct rw_span prefix)
{
    return strncmp(text, prefix.start, prefix.length) == 0;
}

/* By its UUID, or the start of that. */
static bool has_name(const struct rw_device *device, struct rw_span entry)
{
    if (rw_starts_with(entry.start, "MIG-GPU-"))
        return rw_span_is((struct rw_span){entry.start + 4, entry.length - 4}, device->mig_path);
    /* A card in MIG mode, named by its own UUID, yields its first instance. */
    return starts(device->uuid, entry) ||
           (device->partition == 0 && starts(device->mig_path, entry));
}

static bool is_uuid(const char *entry)
{
    return rw_starts_with(entry, "GPU-") || rw_starts_with(entry, "MIG-");
}

/* Leaves in `suffix` what follows a number. */
static size_t find_entry(const struct rw_view *view, struct rw_span entry, bool by_uuid,
                         struct rw_span *suffix)
{
    char *end;
    *suffix = (struct rw_span){0};
    if (by_uuid)
        return is_uuid(entry.start) ? rw_view_find_only(view, entry, has_name) : view->count;
    long number = strtol(entry.start, &end, 10);
    if (end == entry.start)
        return view->count;
    *suffix = (struct rw_span){end, (size_t)(entry.start + entry.length - end)};
    return rw_view_find(view, number);
}

/* The list ends at the first entry that names nothing. A repeated entry voids all of it. */
static void apply_mask(struct rw_view *view, const char *mask, bool by_uuid)
{
    size_t kept = 0;
    struct rw_span entry, suffix;
    for (const char *rest = mask; rw_next_field(&rest, ',', &entry);) {
        entry = rw_span_trim(entry);
        size_t at = find_entry(view, entry, by_uuid, &suffix);
        if (at == view->count) {
            bool is_mixed = entry.length > 0 && is_uuid(entry.start) != by_uuid;
            rw_view_ignore_rest(view, MASK, mask, entry,
                                is_mixed ? "a list is either of numbers or of UUIDs"
                                         : RW_ENDS_LIST);
            break;
        }
        rw_view_ignore(view, MASK, mask, suffix, RW_AFTER_NUMBER);
        if (!rw_view_keep(view, at, &kept)) {
            kept = 0;
            view->hint = "CUDA shows no device at all if " MASK " names one twice.";
            break;
        }
    }
    if (kept == 0 && by_uuid && !*view->units[0].device->uuid)
        view->hint = "The devices' UUIDs are not known here; name them by number.";
    view->on_purpose = strcmp(mask, "NoDevFiles") == 0; /* Slurm's word for a job without GPUs */
    rw_view_step(view, kept, MASK, mask);
}

static bool are_unlike(const struct rw_view *view)
{
    const struct rw_device *first = view->units[0].device;
    for (size_t i = 1; i < view->count; i++) {
        const struct rw_device *other = view->units[i].device;
        if (first->product == RW_UNKNOWN ? strcmp(first->model, other->model) != 0
                                         : first->product != other->product)
            return true;
    }
    return false;
}

static bool see(struct rw_view *view, const struct rw_env *env, rw_error *error)
{
    const char *mask = rw_env_get(env, MASK), *order = rw_env_get(env, "CUDA_DEVICE_ORDER");
    bool by_pci = order && strcmp(order, "PCI_BUS_ID") == 0;
    bool by_uuid = mask && is_uuid(mask + strspn(mask, " "));
    (void)error;
    if (by_pci && view->machine->cuda_order)
        rw_view_sort_by_pci(view);
    view->order_guessed = !by_pci && !by_uuid && !view->machine->cuda_order && are_unlike(view);
    for (size_t i = 0; i < view->count; i++)
        by_uuid |= !mask && *view->units[i].device->mig_path;
    for (struct rw_unit *unit = view->units; unit < view->units + view->count; unit++) {
        if (by_uuid)
            rw_copy_text(unit->entry, sizeof unit->entry, unit->device->uuid);
        else
            snprintf(unit->entry, sizeof unit->entry, "%d", unit->number);
    }
    if (mask)
        apply_mask(view, mask, by_uuid);
    return true;
}

const struct rw_accel rw_nvidia = {
    .name = "cuda",
    .maker = "NVIDIA",
    .device_type = "cuda",
    .backend = "nccl",
    .link = "NVLink",
    .masks = {MASK},
    .own_masks = {MASK},
    .masks_can_hide_all = true,
    .masks_have_order = true,
    .discover = discover,
    .discover_links = discover_links,
    .see = see,
    .drivers = {"nvidia"},
    .version_file = DRIVER "version",
    .minds_iommu = true,
    .compute_node = "/dev/nvidia-uvm",
    .how_to_install =
        "Install NVIDIA's driver for this kernel, blacklist nouveau, and run 'modprobe nvidia'.",
    .docker_flags = "--gpus all",
    .kubernetes_resource = "nvidia.com/gpu",
};
