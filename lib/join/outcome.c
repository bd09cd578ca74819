/* What the rendezvous adds to a rank's plan. */
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "env/libraries.h"
#include "fabric/inventory.h"
#include "join/join.h"
#include "launcher/torchrun.h"

/* Cores */

/* Its share of the whole cores that several ranks want. With too few, they go round. */
static struct rw_cpus share_of(const rw_machine *machine, const struct rw_cpus *cpus, int share,
                               int shares)
{
    const struct rw_domain *cores = machine->domains[RW_CORE];
    int count = 0, position = 0;
    for (size_t i = 0; i < machine->domain_count[RW_CORE]; i++)
        count += rw_cpus_overlap(&cores[i].cpus, cpus);
    struct rw_cpus own = {0};
    for (size_t i = 0; count > 0 && i < machine->domain_count[RW_CORE]; i++) {
        struct rw_cpus core = rw_cpus_common(&cores[i].cpus, cpus);
        if (rw_cpus_empty(&core))
            continue;
        if (count < shares ? position == share % count : position * shares / count == share)
            rw_cpus_merge(&own, &core);
        position++;
    }
    return rw_cpus_empty(&own) ? *cpus : own;
}

static void respell(const struct rw_cpus *cpus, char **text, bool *failed)
{
    free(*text);
    *text = rw_cpus_empty(cpus) ? NULL : strdup(rw_cpus_list(cpus).text);
    *failed |= !*text && !rw_cpus_empty(cpus);
}

static void take_core_share(struct rw_joiner *j, const struct rw_start *start)
{
    rw_rank *rank = j->plan->ranks;
    const struct rw_cpus *wanted = start->is_bound_apart ? &j->near : &rank->cpus;
    if (rw_cpus_empty(wanted))
        return;
    rank->cpus = share_of(j->machine, wanted, start->core_share, start->core_shares);
    if (j->request->bind == RW_BIND_CORES)
        rank->bound = rank->cpus;
    respell(&rank->cpus, &rank->cpus_text, &rank->env.failed);
    respell(&rank->bound, &rank->bound_text, &rank->env.failed);
    rw_set_core_variables(j->machine, j->request, rank);
}

/* Variables */

static bool has_name(const char *entry, const char *name)
{
    return name && rw_starts_with(entry, name) && entry[strlen(name)] == '=';
}

static bool is_read_by(const struct rw_library_traits *library, const char *entry)
{
    for (const char *const *name = library->companions; *name; name++)
        if (has_name(entry, *name))
            return true;
    return has_name(entry, library->variable) || has_name(entry, library->family_variable);
}

static bool is_network_variable(const char *entry)
{
    for (enum rw_library library = RW_NCCL; library < RW_LIBRARIES; library++)
        if (is_read_by(rw_library(library), entry))
            return true;
    return rw_is_fabric_variable(entry) || has_name(entry, RW_UCX_DEVICES) ||
           has_name(entry, "RANKWIRE_IFNAME") || has_name(entry, "RANKWIRE_ADDRESS");
}

static bool add_network(struct rw_env *env, struct rw_span variables, rw_error *error)
{
    for (const char *entry; (entry = rw_packed_next(&variables));) {
        /* No address and no interface's name has a slash or white space. */
        if (!is_network_variable(entry) || strpbrk(entry, "/ \t\r\n"))
            return rw_fail(error, "the first rank sent a variable that is not the network's");
        /* The placement's list has the rank's NICs. */
        if (!has_name(entry, RW_UCX_DEVICES) || !rw_env_get(env, RW_UCX_DEVICES))
            rw_env_merge(env, (char *[]){(char *)entry, NULL});
    }
    return true;
}

/* A script passes LOCAL_RANK to set_device, so a rank that sees only its own must find 0 there. Its
 * launcher's own variable still tells it from its neighbours, which under `run` nothing would. */
static int local_rank_to_show(const rw_rank *rank)
{
    return rank->masks.count > 0 || rank->owns_devices ? 0 : rank->local_rank;
}

/* Scripts log their run id and name folders after it, while the job's own id keys the watchers. */
static uint64_t id_to_show(uint64_t id)
{
    uint8_t hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(hash, (const uint8_t *)&id, sizeof id);
    memcpy(&id, hash, sizeof id);
    return id;
}

static void add_torchruns(const struct rw_joiner *j, const struct rw_start *start)
{
    const struct rw_endpoint *endpoint = &j->endpoint;
    rw_rank *rank = j->plan->ranks;
    const struct rw_address_name proven = rw_address_name(&start->master);
    bool is_under_torchrun = j->identity.speaks_torch && *j->identity.job;
    char run_id[17];
    snprintf(run_id, sizeof run_id, "%016" PRIx64, id_to_show(start->run_id));
    const struct rw_torchrun_worker worker = {
        .rank = rank->rank,
        .world_size = rank->world_size,
        .local_rank = local_rank_to_show(rank),
        .local_size = rank->local_size,
        .node = rank->node,
        .node_count = start->node_count,
        .master_addr = endpoint->master_addr ? endpoint->master_addr : proven.text,
        .master_port = endpoint->master_port ? endpoint->master_port : start->port,
        .has_agent_store = endpoint->has_agent_store,
        .role = is_under_torchrun ? NULL : "default",
        .role_rank = rank->rank,
        .role_size = rank->world_size,
        .run_id = run_id,
    };
    rw_torchrun_export(&rank->env, &j->request->user, &worker);
}

/* Adds what lets a later rankwire in this process, or below it, see that it has joined. */
static bool add_records(rw_rank *rank, const rw_request *request, rw_error *error)
{
    RW_AUTO(rw_env_free) struct rw_env after = {0};
    rw_env_set(&rank->env, "RANKWIRE_LAUNCHER", "rankwire");
    rw_env_copy(&after, &request->env);
    rw_rank_export(rank, &after);
    rw_mark_launchers(&after);
    for (size_t i = 0; i < after.count; i++)
        if (rw_starts_with(after.entries[i], "RANKWIRE_") &&
            (i >= request->env.count || strcmp(after.entries[i], request->env.entries[i]) != 0))
            rw_env_merge(&rank->env, (char *[]){after.entries[i], NULL});
    return !(after.failed || rank->env.failed) || rw_fail_memory(error);
}

bool rw_outcome_apply(struct rw_joiner *j, const struct rw_join_message *start, rw_error *error)
{
    bool was_placed = j->identity.local_rank != RW_UNKNOWN;
    j->identity.local_rank = start->start.local_rank;
    j->identity.local_size = start->start.local_size;
    if (!was_placed && !rw_joiner_place(j, error))
        return false;
    rw_plan *plan = j->plan;
    rw_rank *rank = plan->ranks;
    rank->node = start->start.node;
    rank->local_rank = start->start.local_rank;
    rank->local_size = start->start.local_size;
    if (was_placed)
        take_core_share(j, &start->start);
    add_torchruns(j, &start->start);
    rw_env_set(&rank->env, RW_JOIN_ID, "%016" PRIx64, start->start.run_id);
    if (j->uses_pmix)
        rw_env_set(&rank->env, RW_PMIX_STORAGE, RW_PMIX_PLAIN_STORAGE);

    rw_strings_free(&plan->warnings);
    struct rw_span warnings = start->result.warnings;
    for (const char *warning; (warning = rw_packed_next(&warnings));)
        rw_strings_add(&plan->warnings, "%s", warning);
    if (*start->result.summary && !j->request->quiet)
        rw_buffer_add_printable(&plan->summary, start->result.summary,
                                strlen(start->result.summary));
    if (!add_network(&rank->env, start->result.variables, error))
        return false;
    rw_plan_unpin_if_unproven(plan, &rank->env);
    rw_ucx_keep_proven(&rank->env, &rank->env);
    return add_records(rank, j->request, error);
}

rw_plan *rw_outcome_recall(const rw_request *request, rw_error *error)
{
    static const char *const kept[] = {
        "RANK",        "WORLD_SIZE",  "LOCAL_RANK",      "LOCAL_WORLD_SIZE", "GROUP_RANK",
        "MASTER_ADDR", "MASTER_PORT", "RANKWIRE_IFNAME", "RANKWIRE_ADDRESS",
    };
    rw_plan *plan = rw_plan_self(NULL, request, error);
    for (size_t i = 0; plan && i < RW_COUNT(kept); i++)
        if (rw_env_get(&request->env, kept[i]))
            rw_env_set(&plan->ranks->env, kept[i], "%s", rw_env_get(&request->env, kept[i]));
    /* Options of its own have placed the rank anew, which the record must then show. */
    if (!plan || (request->overridden ? add_records(plan->ranks, request, error)
                                      : !plan->ranks->env.failed || rw_fail_memory(error)))
        return plan;
    rw_plan_free(plan);
    return NULL;
}
