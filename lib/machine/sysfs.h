/*
 * Discovery from the kernel's files, below a root that need not be "/".
 *
 * hwloc is not used for this. Its plug-ins and its messages on standard error can be switched off
 * only through the process's environment, which a library inside a threaded program may not change.
 */
#pragma once

#include <limits.h>

#include "base/environment.h"
#include "machine/pci.h"

#define RW_PCI_DEVICES "/sys/bus/pci/devices/"
#define RW_VERBS_DEVICES "/sys/class/infiniband/"

struct rw_discovery {
    rw_machine *machine;
    const char *root; /* "" for the real one */
    const struct rw_env *env;
};

/* Each takes a path below the root, as a format. */

/* The file without its last newline; empty, with errno set, if it cannot be read. It lasts until
 * `text` is used again. */
const char *rw_sysfs_read(const struct rw_discovery *discovery, struct rw_buffer *text,
                          const char *format, ...) RW_PRINTF(3, 4);

/* The same for a short file, such as one of sysfs's attributes. */
struct rw_attribute {
    char text[256];
};
struct rw_attribute rw_sysfs_attribute(const struct rw_discovery *discovery, const char *format,
                                       ...) RW_PRINTF(2, 3);

/* RW_UNKNOWN unless the file holds a number from 0 to `limit`. */
int rw_sysfs_number(const struct rw_discovery *discovery, int limit, const char *format, ...)
    RW_PRINTF(3, 4);

/* The names in a folder that start with `prefix`, in natural order. */
struct rw_strings rw_sysfs_list(const struct rw_discovery *discovery, const char *prefix,
                                const char *format, ...) RW_PRINTF(3, 4);

/* 0, or the errno that access() gives for `mode`. Unlike open() it wakes no GPU, yet it heeds the
 * device cgroup. */
int rw_sysfs_access(const struct rw_discovery *discovery, int mode, const char *format, ...)
    RW_PRINTF(3, 4);

/* Whether GPUs are reached through Windows, so that no driver here describes them. */
bool rw_is_wsl(const struct rw_discovery *discovery);

/* The address of the PCI function that a link leads to, or leads below. */
bool rw_sysfs_address(const struct rw_discovery *discovery, char address[static RW_PCI_SIZE],
                      const char *format, ...) RW_PRINTF(3, 4);

/* Says in `problem` why this process cannot open a device file, if it cannot. Gives errno, or 0. */
int rw_sysfs_check_node(const struct rw_discovery *discovery, const char *folder, const char *name,
                        char *problem, size_t size);
void rw_sysfs_check_device(const struct rw_discovery *discovery, struct rw_device *device,
                           const char *folder, const char *name);

/* Finds where a PCI function is, adding the bridges above it to the machine. */
struct rw_site rw_sysfs_locate(const struct rw_discovery *discovery, const char *address);
struct rw_pci_ids rw_sysfs_ids(const struct rw_discovery *discovery, const char *address);

/* Adds the accelerator at an address. */
struct rw_device *rw_sysfs_add_device(const struct rw_discovery *discovery, enum rw_vendor vendor,
                                      const char *address);

/* Of lines such as "Model:  H100" or "simd_count 304", copies the value after `key`. */
bool rw_keyed_value(const char *text, const char *key, char *value, size_t size);

struct rw_verbs_port {
    enum { RW_PORT_DOWN, RW_PORT_INIT, RW_PORT_ACTIVE } state;
    enum rw_fabric fabric; /* by its link layer: InfiniBand or RoCE */
    int speed;             /* in Mb/s, or RW_UNKNOWN */
};

/* Reading a port's state asks its firmware. */
struct rw_verbs_port rw_read_verbs_port(const struct rw_discovery *discovery, const char *device,
                                        const char *port);

void rw_discover_cpus(const struct rw_discovery *discovery);
void rw_discover_nics(const struct rw_discovery *discovery);
