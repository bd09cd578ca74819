/*
 * What differs between vendors: how devices are found, and what their runtime lets a process see.
 * Each has a file that fills a struct rw_accel, and a row in rw_accels and in machine/pci.c.
 */
#pragma once

#include "machine/sysfs.h"

/* What a runtime gives an ordinal to: a device, or one of its tiles. */
struct rw_unit {
    const struct rw_device *device;
    int tile;       /* RW_UNKNOWN for the whole device */
    int number;     /* what the next mask calls it */
    char entry[96]; /* names it in a mask of our own */
};

/* One vendor's devices as a process with some environment sees them. */
struct rw_view {
    const rw_machine *machine;
    const struct rw_accel *accel;
    struct rw_unit *units; /* by ordinal */
    size_t count;
    size_t unmasked; /* how many there are without the masks */
    bool on_purpose; /* whether a mask asks for no device at all */
    bool is_whole;   /* whether the masks hide nothing, not even a tile */
    bool order_guessed;
    const char *hint;          /* a likely reason for there being too few, or NULL */
    struct rw_strings steps;   /* what the machine has, and what each variable left */
    struct rw_strings ignored; /* a warning for each part of a mask that has no effect */
};

struct rw_accel {
    const char *name;        /* for --accelerator */
    const char *maker;       /* for messages */
    const char *device_type; /* for torch.device */
    const char *backend;
    const char *link;           /* what joins its devices into islands */
    const char *masks[4];       /* every variable that hides devices, then NULL */
    const char *own_masks[3];   /* those that rw_accel_narrow sets, then NULL */
    bool masks_can_hide_all;    /* whether one that is empty or -1 asks for no device */
    bool masks_have_order;      /* whether ordinals follow the order of their entries */
    bool integrated_on_request; /* whether such a GPU is left alone unless --accelerator names it */
    void (*discover)(const struct rw_discovery *discovery);

    /* Adds the islands to what that found. It may wake the devices, so no launch calls it. */
    void (*discover_links)(const struct rw_discovery *discovery);

    /* Takes a view that holds the usable devices, and leaves what the runtime would. */
    bool (*see)(struct rw_view *view, const struct rw_env *env, rw_error *error);

    /* A selector counts within the mask, so it would mean something else within a narrower one. */
    const char *selector, *select_all; /* its name, or NULL; and the value that it then gets */

    /* For doctor. */
    const char *drivers[3];     /* the kernel's modules, then NULL */
    const char *version_file;   /* the loaded module's */
    bool is_in_kernel;          /* so that without that file, it has the kernel's version */
    bool minds_iommu;           /* whether the vendor asks for iommu=pt */
    const char *compute_node;   /* a file that computing opens and drawing does not, or NULL */
    const char *how_to_install; /* a sentence */
    const char *docker_flags, *kubernetes_resource; /* that give a container the devices */
};

extern const struct rw_accel rw_nvidia, rw_amd, rw_intel;
extern const struct rw_accel *const rw_accels[RW_VENDOR_COUNT];

/* Sets the variables that narrow `env` to `entries`, a list of units' entries. */
void rw_accel_narrow(const struct rw_accel *accel, const struct rw_env *env, const char *entries,
                     struct rw_env *masks);

/* Free it even after a failure. */
bool rw_view_open(struct rw_view *view, const rw_machine *machine, enum rw_vendor vendor,
                  const struct rw_env *env, rw_error *error);

/* As above, as if no mask were set. */
bool rw_view_unmasked(struct rw_view *view, const rw_machine *machine, enum rw_vendor vendor,
                      const struct rw_env *env, rw_error *error);
void rw_view_free(struct rw_view *view);

/* The rest is for the vendors' files. */

/* Asks a vendor's library what the kernel's files do not tell; helper/helper.h has the questions.
 * Gives whether it answered. If it is `expected`, its absence gets a warning. A timeout becomes the
 * machine's failure. */
bool rw_probe(const struct rw_discovery *discovery, const char *library, bool expected,
              struct rw_strings *rows);

/* Its two halves, for a vendor that has another library to ask before it warns. */
bool rw_probe_quietly(const struct rw_discovery *discovery, const char *library,
                      struct rw_strings *rows, rw_error *why);
void rw_probe_warn(rw_machine *machine, const char *library, const char *why);

/* Cuts the next field off a row; empty past the last. */
const char *rw_probe_field(char **row);

/* Moves the unit at `at` to the front, as the next of `*kept`. False if it is kept already. */
bool rw_view_keep(struct rw_view *view, size_t at, size_t *kept);

/* Drops the units after the first `kept`, and notes what the variable did. */
void rw_view_step(struct rw_view *view, size_t kept, const char *variable, const char *value);

/* Notes that the runtime ignores a part of `mask`, unless that is only commas and blanks. */
void rw_view_ignore(struct rw_view *view, const char *variable, const char *mask,
                    struct rw_span part, const char *why);

/* As above, for all of a list from `entry` on. */
void rw_view_ignore_rest(struct rw_view *view, const char *variable, const char *mask,
                         struct rw_span entry, const char *why);

/* Reasons that several vendors share. */
#define RW_AFTER_NUMBER "only the number at the start of an entry counts"
#define RW_ENDS_LIST "the list ends at the first entry that names no device"
#define RW_NAMES_NOTHING "it names no device"

/* Numbers the units by position, and makes those numbers their entries. */
void rw_view_renumber(struct rw_view *view);
void rw_view_sort_by_pci(struct rw_view *view);

/* Counts a device without tiles as one. */
size_t rw_view_tiles(const struct rw_view *view);

/* The position of the only unit that `entry` names, or `count`. */
size_t rw_view_find_only(const struct rw_view *view, struct rw_span entry,
                         bool (*names)(const struct rw_device *device, struct rw_span entry));

/* The position of the first unit with a number, or `count`. */
size_t rw_view_find(const struct rw_view *view, long number);

/* Applies ONEAPI_DEVICE_SELECTOR to Level Zero's devices, which may have sub-devices. */
bool rw_oneapi_select(struct rw_view *view, const char *selector, bool has_sub_devices,
                      rw_error *error);
