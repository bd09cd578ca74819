/* The variables that name NICs: NCCL's, which is read, and UCX's and NVSHMEM's, which are set. */
#include <string.h>

#include "env/nccl_list.h"
#include "place/node.h"

#define PLAIN "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"

/* NCCL reaches EFA and Slingshot through libfabric, which pays no heed to the list. */
static bool heeds_hca_list(const struct rw_nic *nic)
{
    return nic->named && (nic->fabric <= RW_ROCE || nic->fabric == RW_IWARP);
}

/* Where the port is not known, a NIC is left out only if all its ports are. */
int rw_nic_port(const rw_request *request, const struct rw_nic *nic)
{
    enum { MAX_PORT = 30 };
    const char *text = rw_env_nonempty(&request->rdma.nccl.values, RW_HCA);
    if (!text || !heeds_hca_list(nic))
        return nic->port;
    struct rw_nccl_list list = rw_nccl_list_parse(text, RW_NCCL_MAX_HCAS);
    bool is_known = nic->port != RW_UNKNOWN;
    if (is_known && rw_nccl_list_takes(&list, nic->name, nic->port))
        return nic->port;
    for (int port = 1; port <= MAX_PORT; port++)
        if ((!is_known || (nic->live_ports & (1 << port))) &&
            rw_nccl_list_takes(&list, nic->name, port))
            return is_known ? port : RW_UNKNOWN;
    return 0;
}

/* As far as is known: a NIC without a name may be the one that is meant. */
static bool names_a_nic(const struct rw_nccl_list *list, int entry, const rw_machine *machine)
{
    for (const struct rw_nic *nic = machine->nics; nic < machine->nics + machine->nic_count; nic++)
        if (!nic->named || rw_nccl_entry_names(list, entry, nic->name, RW_ANY_PORT))
            return true;
    return false;
}

void rw_warn_of_hca_list(const rw_machine *machine, const struct rw_conf *nccl,
                         struct rw_strings *warnings)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer ignored = {0};
    const char *text = rw_env_nonempty(&nccl->values, RW_HCA);
    if (!text || machine->nic_count == 0)
        return;
    struct rw_nccl_list list = rw_nccl_list_parse(text, RW_NCCL_MAX_HCAS);
    bool any_odd = false;
    for (int i = 0; i < list.count; i++) {
        const struct rw_nccl_entry *entry = &list.entries[i];
        bool is_odd = rw_nccl_entry_is_odd(entry);
        if (is_odd || (!list.excludes && !names_a_nic(&list, i, machine)))
            rw_buffer_printf(&ignored, "%s'%.*s'", ignored.length ? ", " : "",
                             (int)entry->text.length, entry->text.start);
        any_odd |= is_odd;
    }
    const char *origin = rw_env_get(&nccl->origins, RW_HCA);
    if (ignored.length > 0)
        rw_strings_add(warnings, "NCCL ignores %s in " RW_HCA " (set %s)%s", ignored.data, origin,
                       any_odd ? ", wholly or after the port. " RW_NCCL_LIST_GRAMMAR
                               : ": this host has no such NIC");
    if (*list.unread)
        rw_strings_add(warnings,
                       "NCCL ignores '%s' in " RW_HCA " (set %s): it reads only %d entries",
                       list.unread, origin, RW_NCCL_MAX_HCAS);
    warnings->failed |= ignored.failed;
}

/* UCX and NVSHMEM can choose for themselves, and a wrong list costs far more than a right one
 * gains, so any doubt leaves them to it. */

/* A file may not say what kind a verbs NIC is, and then only Mellanox's names rule out iWARP. */
static bool is_infiniband_or_roce(const struct rw_nic *nic)
{
    return nic->named && !nic->name[strspn(nic->name, PLAIN)] &&
           (nic->fabric == RW_INFINIBAND || nic->fabric == RW_ROCE ||
            (nic->fabric == RW_VERBS && rw_starts_with(nic->name, "mlx")));
}

/* Ranks that are kept to NICs of different kinds cannot reach each other. */
static bool has_one_fabric(const struct rw_node *node)
{
    const struct rw_nic *first = node->slots->nics[0];
    for (const struct rw_slot *slot = node->slots; first && slot < node->slots + node->count;
         slot++)
        for (size_t i = 0; i < slot->nic_count; i++)
            if (!is_infiniband_or_roce(slot->nics[i]) || slot->nics[i]->fabric != first->fabric)
                return false;
    return first != NULL;
}

/* Where a switch has several, the match spreads its ranks over them. But a topology in which every
 * NIC is as near, as virtual machines show, tells nothing. */
static bool has_evident_nics(const struct rw_slot *slot)
{
    return slot->nic_count > 0 && slot->rank->nic_distance <= RW_PXB && !slot->rank->nics_are_tied;
}

/* One entry only: DeepEP makes each process PE 0 of a job of its own, so all would take the first.
 * And all ranks or none, since those that choose for themselves do it together. */
static bool suits_nvshmem(const struct rw_node *node)
{
    for (const struct rw_slot *slot = node->slots; slot < node->slots + node->count; slot++)
        if (!has_evident_nics(slot) || slot->nic_count > 1)
            return false;
    return node->slots->rank->vendor == RW_NVIDIA && !node->request->rdma.nvshmem_is_set;
}

static void pin_nvshmem(const struct rw_node *node, const struct rw_slot *slot)
{
    const struct rw_nic *nic = slot->nics[0];
    int port = rw_nic_port(node->request, nic);
    rw_env_set(&slot->rank->env, RW_NVSHMEM_NICS, port == RW_UNKNOWN ? "%s" : "%s:%d", nic->name,
               port);
    rw_env_set(&slot->rank->env, RW_NVSHMEM_MAPPING, "1");
}

/* The same variable selects UCX's TCP devices, so it has to name those too. */
static void pin_ucx(const struct rw_node *node, const struct rw_slot *slot)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer devices = {0};
    const struct rw_rdma_settings *rdma = &node->request->rdma;
    if (rdma->ucx_is_set || rdma->tcp_devices.count == 0)
        return;
    for (size_t i = 0; i < slot->nic_count; i++) {
        int port = rw_nic_port(node->request, slot->nics[i]);
        if (port == RW_UNKNOWN)
            return;
        rw_buffer_printf(&devices, "%s:%d,", slot->nics[i]->name, port);
    }
    rw_strings_join(&rdma->tcp_devices, ",", &devices);
    rw_env_set(&slot->rank->env, RW_UCX_DEVICES, "%s", rw_buffer_text(&devices));
    slot->rank->env.failed |= devices.failed;
}

static const char *obstacle_to_pinning(const struct rw_node *node, const struct rw_slot *slot)
{
    const struct rw_rdma_settings *rdma = &node->request->rdma;
    if (!rw_drives_one_device(node, slot))
        return "the rank may drive other devices too";
    if (rdma->is_off || rw_env_get(&rdma->nccl.doubts, RW_HCA))
        return "a setting may keep the job off them";
    if (slot->nics[0]->software)
        return "a software device cannot reach a GPU's memory";
    if (!has_evident_nics(slot))
        return slot->rank->nics_are_tied ? "all are equally near"
                                         : "they share no switch with the device";
    return has_one_fabric(node) ? NULL : "they are not known to be all InfiniBand or all RoCE";
}

void rw_pin_nics(const struct rw_node *node, const struct rw_slot *slot)
{
    if (slot->nic_count == 0 || !node->view)
        return;
    const char *obstacle = obstacle_to_pinning(node, slot);
    if (obstacle) {
        rw_strings_add(&slot->rank->reasons, "nics: not forced on UCX or NVSHMEM, as %s", obstacle);
        return;
    }
    if (suits_nvshmem(node))
        pin_nvshmem(node, slot);
    pin_ucx(node, slot);
}

void rw_plan_unpin_if_unproven(rw_plan *plan, const struct rw_env *network)
{
    if (!rw_env_get(network, RW_HCA) && !rw_env_get(network, "NCCL_IB_DISABLE"))
        return;
    for (rw_rank *rank = plan->ranks; rank < plan->ranks + plan->count; rank++) {
        rw_env_unset(&rank->env, RW_UCX_DEVICES);
        rw_env_unset(&rank->env, RW_NVSHMEM_NICS);
        rw_env_unset(&rank->env, RW_NVSHMEM_MAPPING);
    }
}
