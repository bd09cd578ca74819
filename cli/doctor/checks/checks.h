/*
 * The checks of one host. A check is a function, and a row of the table in checks.c. It only reads,
 * and through `files`, so that RANKWIRE_SYSROOT holds for it as it does for discovery.
 */
#pragma once

#include "accel/accel.h"
#include "doctor/doctor.h"
#include "doctor/findings.h"
#include "env/settings.h"

struct local_host {
    const struct job *job;
    rw_request *request;
    const rw_machine *machine;
    struct rw_discovery files;
    struct rw_view view;        /* the devices that the job would use; empty on the CPU */
    const struct rw_conf *nccl; /* every NCCL_ variable, those of its files too */
    const char *nproc;          /* NULL for a rank on each device */
    int ranks;                  /* that the job would start here */
    const char *backend;
    bool knows_devices; /* false if their discovery failed */
    bool saves_topology;
    bool quick; /* for `run`, which has no time for more than a few small files */
    json_t *facts, *findings;
};

/* Opens the job's machine, chooses its backend, and runs every check. Gives tidy facts, without
 * secrets; NULL only if there is no machine to check. */
json_t *check_local_host(struct job *job, const struct doctor_options *options, rw_error *error);

/* Sets the ranks, the view and the backend, on which the others depend. */
void check_placement(struct local_host *host);

/* These add to the facts and the findings, and change nothing else. */
void check_masks(struct local_host *host);
void note_settings(struct local_host *host);
void check_devices(struct local_host *host);
void check_holders(struct local_host *host);
void check_software(struct local_host *host);
void check_program(struct local_host *host);
void check_fabric(struct local_host *host);
void check_plugin(struct local_host *host);
void check_gpudirect(struct local_host *host);
void check_islands(struct local_host *host);
void check_nvlink(struct local_host *host);
void check_limits(struct local_host *host);
void check_pci(struct local_host *host);
void check_names(struct local_host *host);

/* What several checks ask */

void choose_view(struct local_host *host);

static inline bool is_across_hosts(const struct local_host *host)
{
    return host->job->config.rendezvous.max_hosts > 1;
}

/* Whether the job's backend would use a fabric between hosts, if there were one. */
bool wants_fabric(const struct local_host *host);

/* Whether `run` has any use for check_fabric, and for check_plugin. */
bool has_unproven_fabric_setting(const struct local_host *host);
bool job_needs_plugin(const struct local_host *host);

/* Soft-RoCE and its like do not count. */
bool has_usable_nic(const struct local_host *host, enum rw_fabric fabric);
bool is_visible(const struct rw_view *view, const char *address);

/* False in a container, and under hidepid. */
bool sees_all_processes(const struct local_host *host);

bool is_in_sysfs(const struct local_host *host, const struct rw_device *device);

/* Such a card is often there for nothing else. */
bool drives_screen(const struct local_host *host, const char *address);

/* search.c: finding a shared library without loading it. Each gives its real path. */

/* The first match of a pattern in a folder, whose name is no pattern. */
bool find_file(struct rw_span folder, const char *pattern, char found[static PATH_MAX]);

/* Through LD_LIBRARY_PATH. `pattern` starts with a slash. */
bool find_in_library_path(const struct local_host *host, const char *pattern,
                          char found[static PATH_MAX]);

/* As above, and then in the system's folders. */
bool find_library(const struct local_host *host, const char *pattern, char found[static PATH_MAX]);

/* The first of LD_PRELOAD whose file's name starts so. */
bool find_preloaded(const struct local_host *host, const char *name, char found[static PATH_MAX]);

/* Among the packages of the job's Python. */
bool find_in_python(const struct job *job, const char *pattern, char found[static PATH_MAX]);

/* Whether the loader knows it, perhaps in a folder that only ld.so.conf names. */
bool is_in_loader_cache(const struct local_host *host, const char *name);
bool find_in_loader_cache(const struct local_host *host, const char *name,
                          char found[static PATH_MAX]);

/* The path that the bytes of /etc/ld.so.cache give first for a name, or NULL. */
const char *loader_cache_look_up(struct rw_span cache, const char *name);

/* The start of a library, which has its strings. Empty if it cannot be read. */
struct rw_span map_library(const char *path);
void unmap_library(struct rw_span *bytes);
