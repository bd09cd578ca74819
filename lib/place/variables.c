/* What a rank's placement means in each library's variables. A user's own value always stands. */
#include <stdio.h>
#include <string.h>

#include "place/host.h"

#define PLAIN "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"

static const char *users(const struct rw_host *host, const char *variable)
{
    return rw_env_get(&host->request->user, variable);
}

/* A MIG instance is masked without being asked, which is more than torchrun does. */
static bool is_masked(const struct rw_host *host)
{
    return host->masks && (host->request->mask || !host->request->no_tuning);
}

static void set_device(const struct rw_host *host, const struct rw_seat *seat)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer entries = {0};
    struct rw_rank *rank = seat->rank;
    if (!host->view) {
        rw_copy_text(rank->device, sizeof rank->device, "cpu");
        return;
    }
    rank->ordinal = is_masked(host) ? 0 : seat->ordinal;
    snprintf(rank->device, sizeof rank->device, "%s:%d", host->view->accel->device_type,
             rank->ordinal);
    rw_strings_add(&rank->reasons, "device: number %d of the %zu visible, %s", seat->ordinal,
                   host->view->count,
                   !is_masked(host)      ? "selected without a mask"
                   : host->request->mask ? "masked as --mask asks"
                                         : "masked as MIG requires");
    if (!is_masked(host))
        return;
    for (size_t i = 0; i < seat->unit_count; i++)
        rw_buffer_printf(&entries, "%s%s", i ? "," : "", seat->units[i].entry);
    host->view->accel->narrow(&host->request->env, rw_buffer_text(&entries), &rank->masks);
    rank->masks.failed |= entries.failed;
}

static void set_own(struct rw_rank *rank)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer nics = {0};
    rw_strings_join(&rank->nics, ",", &nics);
    rw_env_set(&rank->env, "RANKWIRE_DEVICE", "%s", rank->device);
    rw_env_set(&rank->env, "RANKWIRE_DIST_BACKEND", "%s", rank->backend);
    rw_env_set(&rank->env, "RANKWIRE_NICS", "%s", rw_buffer_text(&nics));
    rank->env.failed |= nics.failed;
}

static int count_cores(const rw_machine *machine, const struct rw_cpus *cpus)
{
    int count = rw_cpus_count(cpus);
    for (size_t i = 0; i < machine->domain_count[RW_CORE]; i++) {
        struct rw_cpus threads = rw_cpus_common(&machine->domains[RW_CORE][i].cpus, cpus);
        count -= RW_MAX(rw_cpus_count(&threads) - 1, 0);
    }
    return RW_MAX(count, 1);
}

void rw_set_core_variables(const rw_machine *machine, const rw_request *request, rw_rank *rank)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer cpus = {0};
    rw_cpus_print(&rank->cpus, &cpus);
    rw_env_set(&rank->env, "RANKWIRE_CPUS", "%s", rw_buffer_text(&cpus));
    rank->env.failed |= cpus.failed;
    /* The option is the user's word too, and the later one. */
    int threads = request->threads;
    if (threads != RW_UNKNOWN)
        rw_env_set(&rank->env, "OMP_NUM_THREADS", "%d",
                   threads == RW_THREADS_AUTO ? count_cores(machine, &rank->cpus) : threads);
}

/* oneCCL takes it for granted that Hydra started it, and is lost under any other launcher. */
static void set_oneccl(const struct rw_host *host, struct rw_rank *rank)
{
    bool has_mpi = strcmp(host->launcher, "hydra") == 0 || strcmp(host->launcher, "pals") == 0;
    const char *told = users(host, "CCL_PROCESS_LAUNCHER");
    if (has_mpi || (rank->vendor != RW_INTEL && strcmp(rank->backend, "xccl") != 0))
        return;
    if (!users(host, "CCL_ATL_TRANSPORT"))
        rw_env_set(&rank->env, "CCL_ATL_TRANSPORT", "ofi");
    if (!told)
        rw_env_set(&rank->env, "CCL_PROCESS_LAUNCHER", "none");
    if ((told && strcmp(told, "none") != 0) || users(host, "CCL_LOCAL_RANK") ||
        rank->local_rank == RW_UNKNOWN || rank->local_size == RW_UNKNOWN)
        return;
    rw_env_set(&rank->env, "CCL_LOCAL_RANK", "%d", rank->local_rank);
    rw_env_set(&rank->env, "CCL_LOCAL_SIZE", "%d", rank->local_size);
}

/* Pinning is safe where every rank has verbs NICs of one kind, with names that we know. EFA and
 * Slingshot go through libfabric, and InfiniBand cannot reach RoCE. */
static bool can_pin_nics(const struct rw_host *host)
{
    const struct rw_nic *first = host->seats->nics[0];
    for (const struct rw_seat *seat = host->seats; seat < host->seats + host->count; seat++) {
        for (size_t i = 0; first && i < seat->nic_count; i++) {
            const struct rw_nic *nic = seat->nics[i];
            if (!nic->named || nic->fabric > RW_ROCE || nic->fabric != first->fabric ||
                nic->name[strspn(nic->name, PLAIN)])
                return false;
        }
    }
    return host->view && first;
}

/* A list of NICs alone takes UCX's TCP devices away, which matters where UCX_TLS leans on them. */
static bool ucx_uses_verbs_alone(const char *transports)
{
    if (!transports || strcmp(transports, "all") == 0)
        return true;
    bool names_verbs = false;
    struct rw_span entry;
    for (const char *rest = transports + (*transports == '^'); rw_next_field(&rest, ',', &entry);)
        names_verbs |= rw_span_is(entry, "ib") || rw_starts_with(entry.start, "rc") ||
                       rw_starts_with(entry.start, "ud") || rw_starts_with(entry.start, "dc");
    return *transports == '^' ? !names_verbs : names_verbs && !strstr(transports, "tcp");
}

static void set_nics(const struct rw_host *host, const struct rw_seat *seat)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer ports = {0};
    struct rw_rank *rank = seat->rank;
    /* One entry only: DeepEP makes each process PE 0 of its own job, so all would take the first.
     */
    if (rank->vendor == RW_NVIDIA && !users(host, "NVSHMEM_HCA_LIST") &&
        !users(host, "NVSHMEM_HCA_PE_MAPPING") && !users(host, "NVSHMEM_ENABLE_NIC_PE_MAPPING")) {
        rw_env_set(&rank->env, "NVSHMEM_HCA_LIST", "%s:%d", seat->nics[0]->name,
                   seat->nics[0]->port);
        rw_env_set(&rank->env, "NVSHMEM_ENABLE_NIC_PE_MAPPING", "1");
    }
    if (users(host, "UCX_NET_DEVICES") || !ucx_uses_verbs_alone(users(host, "UCX_TLS")))
        return;
    for (size_t i = 0; i < seat->nic_count; i++)
        rw_buffer_printf(&ports, "%s%s:%d", i ? "," : "", seat->nics[i]->name, seat->nics[i]->port);
    rw_env_set(&rank->env, "UCX_NET_DEVICES", "%s", rw_buffer_text(&ports));
    rank->env.failed |= ports.failed;
}

void rw_set_variables(const struct rw_host *host, const struct rw_seat *seat)
{
    set_device(host, seat);
    set_own(seat->rank);
    rw_set_core_variables(host->machine, host->request, seat->rank);
    if (host->request->no_tuning) {
        rw_env_set(&seat->rank->env, RW_UNTUNED, "1");
        return;
    }
    set_oneccl(host, seat->rank);
    if (seat->nic_count > 0 && can_pin_nics(host))
        set_nics(host, seat);
}
