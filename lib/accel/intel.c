/* Intel. Level Zero shows cards or their tiles and applies its mask, SYCL applies its selector, and
 * torch.xpu then passes over integrated GPUs if any other is left. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "accel/accel.h"
#include "machine/islands.h"

#define DRM "/sys/class/drm/"
#define MASK "ZE_AFFINITY_MASK"
#define SELECTOR "ONEAPI_DEVICE_SELECTOR"
#define HIERARCHY "ZE_FLAT_DEVICE_HIERARCHY"

/* xe has a folder for each tile. i915 has one for each GT, which is a tile on the Max series; on
 * others the second GT is the media engine. 0 if the files do not tell. */
static size_t count_tiles(const struct rw_discovery *discovery, const char *node, int product)
{
    RW_AUTO(rw_strings_free)
    struct rw_strings tiles = rw_sysfs_list(discovery, "tile", DRM "%s/device", node),
                      cards = rw_sysfs_list(discovery, "card", DRM "%s/device/drm", node),
                      gts = {0};
    if (tiles.count > 0 || !rw_intel_is_max(product))
        return RW_MAX(tiles.count, 1);
    if (cards.count > 0)
        gts = rw_sysfs_list(discovery, "gt", DRM "%s/device/drm/%s/gt", node, cards.at[0]);
    return gts.count;
}

static void add_from_kernel(const struct rw_discovery *discovery, const char *node,
                            bool *incomplete)
{
    char address[RW_PCI_SIZE];
    enum rw_vendor vendor;
    if (!rw_sysfs_address(discovery, address, DRM "%s/device", node) ||
        !rw_pci_is_accelerator(rw_sysfs_ids(discovery, address), &vendor) || vendor != RW_INTEL)
        return;
    struct rw_device *device = rw_sysfs_add_device(discovery, RW_INTEL, address);
    rw_sysfs_check_device(discovery, device, "/dev/dri", node);
    size_t tiles = count_tiles(discovery, node, device->product);
    if (tiles > 0)
        device->tiles = (int)RW_MIN(tiles, RW_MAX_TILES);
    *incomplete |= tiles == 0 && !*device->problem;
}

/* A row is a card: address, product id, tiles, whether it is integrated, model. */
static void learn_from_level_zero(const struct rw_discovery *discovery, char *row)
{
    const char *address = rw_probe_field(&row);
    int known = rw_find_device(discovery->machine, address);
    struct rw_device *device = known == RW_UNKNOWN
                                   ? rw_sysfs_add_device(discovery, RW_INTEL, address)
                                   : &discovery->machine->devices[known];
    int64_t tiles = 1;
    device->product = rw_pci_number(rw_probe_field(&row));
    rw_parse_integer(rw_probe_field(&row), 1, RW_MAX_TILES, &tiles);
    device->tiles = (int)tiles;
    device->integrated = strcmp(rw_probe_field(&row), "1") == 0;
    rw_copy_printable(device->model, sizeof device->model, rw_probe_field(&row));
}

/* Whose GPUs those are, if anyone's, only a runtime can then tell. */
static bool has_undescribed_gpus(const struct rw_discovery *discovery)
{
    RW_AUTO(rw_strings_free)
    struct rw_strings files = rw_sysfs_list(discovery, "renderD", "/dev/dri");
    for (size_t i = 0; i < files.count; i++)
        if (rw_sysfs_access(discovery, F_OK, DRM "%s/device", files.at[i]) != 0)
            return true;
    return rw_is_wsl(discovery);
}

static void discover(const struct rw_discovery *discovery)
{
    RW_AUTO(rw_strings_free)
    struct rw_strings nodes = rw_sysfs_list(discovery, "renderD", DRM), rows = {0};
    bool incomplete = false;
    for (size_t i = 0; i < nodes.count; i++)
        add_from_kernel(discovery, nodes.at[i], &incomplete);
    if ((incomplete || has_undescribed_gpus(discovery)) &&
        rw_probe(discovery, "level-zero", incomplete, &rows))
        for (size_t i = 0; i < rows.count; i++)
            learn_from_level_zero(discovery, rows.at[i]);
}

/* A row is a card's address, and then those of the cards that its live ports lead to. */
static void discover_links(const struct rw_discovery *discovery)
{
    RW_AUTO(rw_strings_free) struct rw_strings rows = {0};
    rw_machine *machine = discovery->machine;
    bool answered = rw_probe(discovery, "level-zero-links", false, &rows);
    for (size_t i = 0; answered && i < rows.count; i++) {
        char *row = rows.at[i];
        int card = rw_find_device(machine, rw_probe_field(&row));
        rw_island_begin(machine, card);
        while (row)
            rw_island_join(machine, card, rw_find_device(machine, rw_probe_field(&row)));
    }
}

/* xpu-smi's matrix names no product, but only the Max series has tiles. */
static bool is_max(const struct rw_device *device)
{
    return device->product == RW_UNKNOWN ? device->tiles > 1 : rw_intel_is_max(device->product);
}

/* COMBINED numbers its devices as FLAT does. A misspelt value counts as none. */
static const char *hierarchy_of(const struct rw_view *view, const struct rw_env *env)
{
    const char *set = rw_env_get(env, HIERARCHY);
    if (set && (!strcmp(set, "FLAT") || !strcmp(set, "COMBINED") || !strcmp(set, "COMPOSITE")))
        return set;
    for (size_t i = 0; i < view->count; i++)
        if (is_max(view->units[i].device))
            return "FLAT";
    return "COMPOSITE";
}

static void split_into_tiles(struct rw_view *view)
{
    size_t total = rw_view_tiles(view);
    for (size_t card = view->count, to = total; card-- > 0;) {
        const struct rw_device *device = view->units[card].device;
        for (int tile = device->tiles; tile-- > 0;)
            view->units[--to] =
                (struct rw_unit){.device = device, .tile = device->tiles > 1 ? tile : RW_UNKNOWN};
    }
    view->count = total;
}

struct entry {
    long number, tile;
    struct rw_span suffix; /* what follows the last number, which the driver ignores */
};

/* "N" or "N.M", in C's syntax. */
static bool parse_entry(struct rw_span text, struct entry *entry)
{
    char *end;
    const char *dot = memchr(text.start, '.', text.length);
    *entry = (struct entry){strtol(text.start, &end, 0), RW_UNKNOWN, {0}};
    if (end == text.start)
        return false;
    if (dot && ((entry->tile = strtol(dot + 1, &end, 0)) < 0 || end == dot + 1))
        return false;
    entry->suffix = (struct rw_span){end, (size_t)(text.start + text.length - end)};
    return true;
}

/* Marks in `named`, by unit, the tiles that the mask names, as bits. */
static bool read_mask(struct rw_view *view, const char *mask, bool flat, unsigned *named,
                      rw_error *error)
{
    struct rw_span text;
    struct entry entry;
    for (const char *rest = mask; rw_next_field(&rest, ',', &text);) {
        if (text.length == 0)
            continue;
        if (!parse_entry(text, &entry))
            return rw_fail(error,
                           MASK " has the entry '%.*s', on which Intel's driver fails.\n"
                                "It takes numbers, such as 0,1 or 0.0,0.1.",
                           (int)RW_MIN(text.length, 80), text.start);
        size_t at = rw_view_find(view, entry.number);
        if (flat && entry.tile != RW_UNKNOWN) {
            rw_view_ignore(view, MASK, mask, text, "that form needs " HIERARCHY "=COMPOSITE");
        } else if (at == view->count || entry.tile >= view->units[at].device->tiles) {
            rw_view_ignore(view, MASK, mask, text, RW_NAMES_NOTHING);
        } else {
            rw_view_ignore(view, MASK, mask, entry.suffix, RW_AFTER_NUMBER);
            named[at] |= entry.tile == RW_UNKNOWN ? ~0U : 1U << entry.tile;
        }
    }
    return true;
}

/* The order of the entries does not matter, and one that names nothing is skipped. */
static bool apply_mask(struct rw_view *view, const char *mask, bool flat, rw_error *error)
{
    RW_SCOPED unsigned *named = rw_zeroed(view->count, sizeof *named);
    size_t kept = 0;
    if (!named)
        return rw_fail_memory(error);
    if (!read_mask(view, mask, flat, named, error))
        return false;
    for (size_t i = 0; i < view->count; i++) {
        struct rw_unit *unit = &view->units[i];
        if (__builtin_popcount(named[i]) == 1 && unit->device->tiles > 1) {
            unit->tile = __builtin_ctz(named[i]);
            snprintf(unit->entry, sizeof unit->entry, "%d.%d", unit->number, unit->tile);
        }
        if (named[i])
            rw_view_keep(view, i, &kept);
    }
    if (flat && strchr(mask, '.'))
        view->hint = "Entries such as 0.1 count only with " HIERARCHY "=COMPOSITE. Set that, or\n"
                     "number the tiles straight through: 0,1,2,3.";
    rw_view_step(view, kept, MASK, mask);
    return true;
}

static void drop_integrated(struct rw_view *view)
{
    size_t kept = 0;
    for (size_t i = 0; i < view->count; i++)
        if (!view->units[i].device->integrated)
            rw_view_keep(view, i, &kept);
    if (kept == 0 || kept == view->count)
        return;
    rw_strings_add(&view->steps, "torch.xpu counts only the %zu that are not integrated", kept);
    view->count = kept;
}

static bool see(struct rw_view *view, const struct rw_env *env, rw_error *error)
{
    const char *mask = rw_env_nonempty(env, MASK), *selector = rw_env_nonempty(env, SELECTOR);
    const char *by_pci = rw_env_get(env, "ZE_ENABLE_PCI_ID_DEVICE_ORDER");
    const char *hierarchy = hierarchy_of(view, env);
    bool flat = strcmp(hierarchy, "COMPOSITE") != 0;
    if (by_pci && strcmp(by_pci, "1") == 0)
        rw_view_sort_by_pci(view);
    if (rw_view_tiles(view) > view->count) {
        rw_strings_add(&view->steps, "the %s hierarchy shows %zu %s", hierarchy,
                       flat ? rw_view_tiles(view) : view->count, flat ? "tiles" : "whole cards");
        if (flat)
            split_into_tiles(view);
        else
            view->hint = "With " HIERARCHY "=FLAT each tile is a device.";
    }
    rw_view_renumber(view);
    if (mask && strcmp(mask, "default") != 0 && !apply_mask(view, mask, flat, error))
        return false;
    if (selector && !rw_oneapi_select(view, selector, !flat, error))
        return false;
    drop_integrated(view);
    return true;
}

const struct rw_accel rw_intel = {
    .name = "xpu",
    .maker = "Intel",
    .device_type = "xpu",
    .backend = "xccl",
    .link = "Xe Link",
    .masks = {MASK, SELECTOR},
    .own_masks = {MASK},
    .selector = SELECTOR,
    .select_all = "level_zero:*",
    .integrated_on_request = true, /* It is usually just the screen's. */
    .discover = discover,
    .discover_links = discover_links,
    .see = see,
    .drivers = {"i915", "xe"},
    .version_file = "/sys/module/i915/version",
    .is_in_kernel = true,
    .how_to_install = "Install a kernel or driver that knows this card, and run 'modprobe xe' or "
                      "'modprobe i915'.",
    .docker_flags = "--device /dev/dri",
    .kubernetes_resource = "gpu.intel.com/i915 or /xe",
};
