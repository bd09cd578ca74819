/* All that a rank can find out alone, and tells the leader in its HELLO. */
#include <string.h>

#include "base/file.h"
#include "env/settings.h"
#include "join/join.h"
#include "net/interfaces.h"
#include "net/socket.h"

enum pmix_result {
    ANSWERED,
    ABSENT,    /* there is no library or no server, or its job is not this one */
    ABANDONED, /* the time was up, or the caller was interrupted */
};

/* Takes the next field, unless the number is known or the field is not in [lowest, highest]. */
static void fill(int *number, const char **rest, int lowest, int highest)
{
    struct rw_span field;
    int64_t value;
    if (rw_next_field(rest, '/', &field) && *number == RW_UNKNOWN &&
        rw_span_integer(field, lowest, highest, &value))
        *number = (int)value;
}

/* The answer is SIZE/LOCAL_RANK/LOCAL_SIZE, with -1 for what PMIx does not know. */
static bool read_answer(const char *rest, struct rw_identity *identity, rw_error *error)
{
    fill(&identity->world_size, &rest, identity->rank + 1, RW_MAX_RANKS);
    if (identity->world_size == RW_UNKNOWN)
        return rw_fail(error, "its job has no rank %d", identity->rank);
    fill(&identity->local_rank, &rest, 0, identity->world_size - 1);
    fill(&identity->local_size, &rest, RW_MAX(identity->local_rank, 0) + 1, identity->world_size);
    return true;
}

static enum pmix_result ask_pmix(struct rw_joiner *j, rw_error *error)
{
    RW_AUTO(rw_name_service_close) struct rw_name_service service = {0};
    rw_time deadline = rw_now() + j->info.timeout;
    rw_time notice_at = rw_now() + (j->request->quiet ? RW_QUIET_WAIT : RW_FIRST_NOTICE);
    if (!rw_name_service_open(&service, RW_SERVICE_PMIX_JOB, NULL, &j->request->env, error))
        return ABSENT;
    while (rw_name_service_receive(&service, error)) {
        if (*service.value)
            return read_answer(service.value, &j->identity, error) ? ANSWERED : ABSENT;
        const char *notice = NULL;
        if (rw_now() >= notice_at) {
            notice = "waiting for the launcher's PMIx to tell the job's size";
            notice_at = RW_NEVER;
        }
        bool is_late = rw_now() >= deadline;
        if (is_late || (j->progress && !j->progress(j->context, notice))) {
            rw_error_set(error, is_late ? "no answer within --join-timeout" : "interrupted");
            return ABANDONED;
        }
        rw_is_ready(service.socket, POLLIN, rw_now() + RW_PROGRESS_INTERVAL);
    }
    return ABSENT;
}

/* PALS and PRRTE tell a rank its number in a variable, but the job's size only through PMIx. */
static bool find_size(struct rw_joiner *j, rw_error *error)
{
    const struct rw_env *env = &j->request->env;
    struct rw_identity *identity = &j->identity;
    if (identity->world_size != RW_UNKNOWN)
        return true;
    rw_error why = {""};
    j->uses_pmix = rw_may_use_pmix(identity, env);
    enum pmix_result result = j->uses_pmix ? ask_pmix(j, &why) : ABSENT;
    int told = rw_number_in(env, "WORLD_SIZE", RW_MAX(identity->rank + 1, identity->local_size),
                            RW_MAX_RANKS);
    if (result == ABSENT && !identity->nested && told != RW_UNKNOWN) {
        identity->world_size = told;
        return true;
    }
    /* Its variables are left over and it is alone, or else the other ranks refuse. */
    if (result == ABSENT && identity->rank == 0 && identity->local_size == RW_UNKNOWN)
        return rw_identify(&(struct rw_env){0}, identity, error);
    return !j->uses_pmix || result == ANSWERED ||
           rw_fail(error,
                   "rank %d (%s) cannot get the job's size from the launcher's PMIx: %s.\nPut "
                   "the launcher's libpmix.so.2 on LD_LIBRARY_PATH, or set WORLD_SIZE.",
                   identity->rank, identity->started_by->name, why.text);
}

/* Seconds will pass before the program listens on the port. A connection that is closed on this
 * side first keeps the kernel from dealing it out for a minute, and does not hinder a listener. */
static bool reserve_port(int *port, bool is_local, rw_error *error)
{
    int listener = rw_listen(is_local ? &RW_LOOPBACK : NULL, 0);
    if (listener < 0)
        return rw_fail_errno(error, "cannot find a free port (is the loopback interface up?)");
    *port = rw_local_end(listener).port;
    int caller = rw_connect(&RW_LOOPBACK, *port);
    poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, caller < 0 ? 0 : 100);
    int accepted = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    rw_close(&accepted);
    rw_close(&caller);
    rw_close(&listener);
    return true;
}

static bool describe_network(struct rw_joiner *j, rw_error *error)
{
    RW_AUTO(rw_ifaddrs_free) struct rw_ifaddrs ifaddrs = {0};
    RW_AUTO(rw_settings_free) struct rw_settings settings = {0};
    const rw_request *request = j->request;
    if (!rw_read_ifaddrs(&ifaddrs, error))
        return false;
    if (request->no_tuning)
        rw_settings_none(&settings);
    else if (!rw_settings_read(&settings, &request->user, request->interface, error))
        return false;
    uint64_t hash = RW_HASH_SEED;
    for (const struct rw_setting *of = settings.of; of < settings.of + RW_LIBRARIES; of++)
        hash = rw_hash(rw_hash(hash, of->value, strlen(of->value) + 1), &of->family, sizeof(int));
    j->info.settings = hash;
    j->info.machine = rw_machine_id(&ifaddrs);
    return true;
}

/* Ordinals differ between processes where a cgroup hides devices; addresses do not. */
static void name_device(const struct rw_device *device, int tile, struct rw_buffer *names)
{
    if (*device->site.pci)
        rw_buffer_printf(names, "%s", device->site.pci);
    else if (*device->uuid)
        rw_buffer_printf(names, "%s", device->uuid);
    else
        rw_buffer_printf(names, "number %d", device->index);
    if (*device->mig_path)
        rw_buffer_printf(names, " (%s)", device->mig_path);
    else if (device->partition != RW_UNKNOWN)
        rw_buffer_printf(names, " partition %d", device->partition);
    if (tile != RW_UNKNOWN)
        rw_buffer_printf(names, " tile %d", tile);
    rw_buffer_add(names, "", 1);
}

static void note_distance(struct rw_joiner *j, const struct rw_device *device)
{
    const struct rw_cpus *allowed = &j->machine->allowed, *near = &device->site.cpus;
    struct rw_cpus both = rw_cpus_common(allowed, near);
    rw_cpus_merge(&j->near, &both);
    if (j->far.length == 0 && !rw_cpus_empty(allowed) && !rw_cpus_empty(near) &&
        rw_cpus_empty(&both))
        rw_buffer_printf(&j->far, "may run only on CPUs %s, while its device is beside %s",
                         rw_cpus_list(allowed).text, rw_cpus_list(near).text);
}

static void describe_devices(struct rw_joiner *j, const rw_rank *rank)
{
    for (size_t i = 0; i < j->machine->device_count; i++) {
        const struct rw_device *device = &j->machine->devices[i];
        /* Of several tiles, the plan tells only the first. */
        bool is_told = rank->tile == RW_UNKNOWN || strcmp(device->site.pci, rank->pci) == 0;
        if (!rank->uses_device[i] || !is_told)
            continue;
        name_device(device, rank->tile, &j->devices);
        note_distance(j, device);
    }
}

static void gather_warnings(struct rw_joiner *j)
{
    const struct rw_strings *own = &j->plan->warnings;
    for (size_t i = 0; i < own->count; i++)
        rw_packed_add(&j->warnings, "%s", own->at[i]);
    const struct rw_env *env = &j->request->env;
    int tasks = RW_MAX(rw_slurm_outside_step(env, "SLURM_NTASKS"),
                       rw_slurm_outside_step(env, "SLURM_JOB_NUM_NODES"));
    if (tasks > 1 && j->identity.started_by == rw_no_launcher)
        rw_packed_add(&j->warnings,
                      "Slurm has room for %d tasks, but this process is alone: srun did not start "
                      "it.\nPut srun before the command.",
                      tasks);
    const char *storage = rw_env_nonempty(env, RW_PMIX_STORAGE);
    if (j->uses_pmix && storage && strcmp(storage, RW_PMIX_PLAIN_STORAGE) != 0)
        rw_packed_add(
            &j->warnings,
            "%s=%s becomes %s, without which MPI_Init fails after rankwire has used PMIx.\nTo keep "
            "it, give --master-addr, and set RANK, LOCAL_RANK and WORLD_SIZE.",
            RW_PMIX_STORAGE, storage, RW_PMIX_PLAIN_STORAGE);
    j->info.warnings = rw_buffer_span(&j->warnings);
}

static bool describe_placement(struct rw_joiner *j, rw_error *error)
{
    const rw_rank *rank = j->plan->ranks;
    struct rw_rank_info *info = &j->info;
    if (rank->local_rank != RW_UNKNOWN || rank->sees_one_device)
        describe_devices(j, rank);
    info->backend = rank->backend;
    info->devices = rw_buffer_span(&j->devices);
    if (rank->owns_devices)
        info->isolation =
            j->identity.devices == RW_DEVICES_OWN || j->identity.devices == RW_DEVICES_NEAREST
                ? RW_ISOLATED_BY_LAUNCHER
                : RW_ISOLATED_BY_MASK;
    const struct rw_cpus *allowed = &j->machine->allowed;
    if (rw_cpus_empty(&j->near))
        j->near = *allowed;
    info->allowed = rw_hash(RW_HASH_SEED, allowed, sizeof *allowed);
    info->near = rw_hash(RW_HASH_SEED, &j->near, sizeof j->near);
    info->cores = rw_hash(RW_HASH_SEED, &rank->cpus, sizeof rank->cpus);
    info->far = rw_buffer_text(&j->far);
    return !j->devices.failed || rw_fail_memory(error);
}

/* A script that works out WORLD_SIZE for itself is often wrong, and then waits for ever. */
static bool check_world_size(const struct rw_identity *identity, const rw_request *request,
                             rw_error *error)
{
    const char *told = rw_env_nonempty(&request->env, "WORLD_SIZE");
    if (!told || identity->nested || identity->world_size == RW_UNKNOWN ||
        rw_number_in(&request->env, "WORLD_SIZE", 1, RW_MAX_RANKS) == identity->world_size)
        return true;
    if (!identity->numbered)
        return rw_fail(error,
                       "WORLD_SIZE is %s, but no launcher has numbered this process.\nSet RANK "
                       "too, or unset WORLD_SIZE.",
                       told);
    return rw_fail(error,
                   "the task counts disagree: WORLD_SIZE is %s, but %s started %d.\nUnset "
                   "WORLD_SIZE and rankwire will set it, or start that many tasks.",
                   told, identity->started_by->name, identity->world_size);
}

bool rw_joiner_place(struct rw_joiner *j, rw_error *error)
{
    rw_request request = *j->request;
    request.meets_others = true;
    request.lenient |= request.no_tuning;
    rw_plan *plan = rw_plan_as(&j->identity, j->machine, &request, error);
    if (!plan)
        return false;
    rw_plan_free(j->plan);
    j->plan = plan;
    return true;
}

static bool place(struct rw_joiner *j, rw_error *error)
{
    if (j->identity.has_stale_numbers)
        return rw_fail(error, "%s", j->identity.dispute);
    j->machine = rw_machine_open(j->request, error);
    if (!j->machine || !rw_joiner_place(j, error))
        return false;
    /* An engine's worker has its numbers from the request. */
    const rw_rank *rank = j->plan->ranks;
    struct rw_identity *identity = &j->identity;
    identity->rank = rank->rank;
    identity->world_size = rank->world_size;
    identity->local_rank = rank->local_rank;
    identity->local_size = rank->local_size;
    identity->node = rank->node;
    return check_world_size(identity, j->request, error) && describe_placement(j, error) &&
           describe_network(j, error);
}

bool rw_joiner_prepare(struct rw_joiner *j, rw_error *error)
{
    const rw_request *request = j->request;
    struct rw_identity *identity = &j->identity;
    struct rw_rank_info *info = &j->info;
    if (!find_size(j, error))
        return false;
    if (!request->problem && !place(j, error))
        j->problem = *error;
    bool has_pmi = rw_hydra_name_job(identity, &request->env);
    if (!rw_endpoint_find(&j->endpoint, identity, has_pmi, request, error))
        return false;

    j->uses_pmix |= j->endpoint.name_service == RW_SERVICE_PMIX;
    if (j->plan)
        gather_warnings(j);
    rw_read_host_name(j->host, sizeof j->host);
    info->rank = identity->rank;
    info->world_size = identity->world_size;
    info->local_rank = identity->local_rank;
    info->local_size = identity->local_size;
    info->node = identity->node;
    info->host = j->host;
    info->launcher = identity->started_by;
    info->problem = j->problem.text;
    info->ranks_per_device =
        request->no_tuning ? RW_MAX_RANKS : rw_or_one(request->ranks_per_device);
    info->store_port = j->endpoint.master_port;
    return info->rank != 0 || info->store_port ||
           reserve_port(&info->store_port, j->endpoint.is_local, error);
}
