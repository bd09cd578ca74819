/* The outcome of placement. A plan refers to neither its machine nor its request. */
#pragma once

#include <jansson.h>

#include "launcher/launcher.h"
#include "machine/machine.h"
#include "place/request.h"

/* The fields of `whoami --json`. What is unknown is RW_UNKNOWN or empty. */
struct rw_rank {
    int rank, world_size, local_rank, local_size, node;
    int dp, pp, tp;
    char launcher[16];
    char backend[8];

    /* Its first device. The others, if it has any, follow it in ordinal. */
    char device[16];
    int ordinal, device_count;
    int vendor; /* enum rw_vendor */
    char pci[RW_PCI_SIZE];
    char uuid[64];
    int tile, partition;
    bool uses_device[RW_MAX_DEVICES]; /* by position in the machine */
    bool owns_devices;                /* whether its launcher hid the other ranks' from it */
    bool sees_one_device;             /* so that it has that one whatever its local rank */

    int numa;
    struct rw_cpus cpus;
    struct rw_cpus bound; /* empty for no binding */
    int memory_node;      /* preferred when it is bound */
    bool may_bind;        /* false where a file stands in for the machine */

    struct rw_strings nics;
    int nic_distance;   /* enum rw_distance, of the first */
    bool nics_are_tied; /* whether it got only some of the host's, and all are as near and fast */

    struct rw_env env; /* the variables for it, but for masks */
    struct rw_env masks;
    struct rw_strings reasons;
    char *cpus_text, *bound_text; /* for rw_rank_text */
};

struct rw_plan {
    struct rw_rank *ranks;
    size_t count;
    int pp, tp;
    struct rw_strings steps; /* how the visible devices came about */
    struct rw_strings warnings;
    struct rw_buffer summary; /* rw_join's */
};

/* The backend that ranks will get: "nccl", "xccl" or "gloo". It also refuses what rw_plan_host
 * would for `local_size` ranks, short of the layout, so that a launcher can do so early. */
const char *rw_choose_backend(const rw_machine *machine, const rw_request *request, int local_size,
                              rw_error *error);

/* As rw_plan_self, for a process that knows more of its place than its environment tells. */
rw_plan *rw_plan_as(const struct rw_identity *identity, const rw_machine *machine,
                    const rw_request *request, rw_error *error);

/* Makes a host's plan that of a like host elsewhere in the job. */
void rw_plan_renumber(rw_plan *plan, int node, int first_rank);

/* Takes back the NICs that were forced on UCX and NVSHMEM, if the fabric's proof has kept NCCL from
 * some: they may be among those. `network` has the variables that follow from the proof. */
void rw_plan_unpin_if_unproven(rw_plan *plan, const struct rw_env *network);

/* Sets the variables that follow from a rank's cores; again, if those have changed. */
void rw_set_core_variables(const rw_machine *machine, const rw_request *request, rw_rank *rank);

/*
 * Adds a rank's variables to a worker's environment, which must still have the inherited masks.
 * They are marked as by rw_env_export, except for masks: forgetting one would widen it. It also
 * leaves a record from which rw_plan_self gives the worker this same rank, however it is bound or
 * masked by then. As ever, lack of memory sticks in `failed`.
 */
void rw_rank_export(const rw_rank *rank, struct rw_env *worker);

/* NULL without memory. */
json_t *rw_rank_to_json(const rw_rank *rank);
