/* The variables by which vLLM gives each of its workers the NIC that the plan has for it. Pure. */
#include "engine/engine.h"

#include "common/say.h"
#include "place/node.h"

static const struct rw_nic *first_nic(const rw_machine *machine, const rw_rank *rank)
{
    for (size_t i = 0; rank->nics.count > 0 && i < machine->nic_count; i++)
        if (strcmp(machine->nics[i].name, rank->nics.at[0]) == 0)
            return &machine->nics[i];
    return NULL;
}

/* Gives NULL, or else the reason why vLLM cannot be told each GPU's NIC. */
static const char *pair_up(const struct placement *placement, const rw_plan *plan, int *port,
                           struct rw_buffer *pairs)
{
    if (plan->ranks->vendor != RW_NVIDIA)
        return "vLLM can apply one only on NVIDIA";
    for (size_t i = 0; i < plan->count; i++) {
        const struct rw_nic *nic = first_nic(placement->machine, &plan->ranks[i]);
        if (!nic || !*nic->site.pci || !*plan->ranks[i].pci)
            return "not every GPU has a NIC, with both PCI addresses known";
        if (plan->ranks[i].nics.count > 1)
            return "vLLM takes one NIC for each GPU, and some have more";
        if (i == 0)
            *port = rw_nic_port(placement->request, nic);
        if (*port == RW_UNKNOWN || *port != rw_nic_port(placement->request, nic))
            return "vLLM takes one port number for all NICs, and these differ or are unknown";
        rw_buffer_printf(pairs, "%s%s=%s", i ? "," : "", plan->ranks[i].pci, nic->site.pci);
    }
    need_memory(!pairs->failed);
    return NULL;
}

static bool all_ranks_have(const rw_plan *plan, const char *variable)
{
    for (size_t i = 0; i < plan->count; i++)
        if (!rw_env_get(&plan->ranks[i].env, variable))
            return false;
    return true;
}

/* Each worker is to set those variables that the plan itself would. It puts its NIC in front of
 * what they hold, which is how UCX keeps its TCP devices. Fails as pair_up does. */
const char *vllm_map_nics(const struct placement *placement, const rw_plan *plan,
                          struct rw_env *variables)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer pairs = {0}, names = {0};
    int port = RW_UNKNOWN;
    const char *obstacle = pair_up(placement, plan, &port, &pairs);
    if (obstacle)
        return obstacle;
    if (all_ranks_have(plan, RW_UCX_DEVICES)) {
        const char *devices = rw_env_get(&plan->ranks->env, RW_UCX_DEVICES);
        rw_env_set(variables, RW_UCX_DEVICES, "%s", strchr(devices, ',') + 1);
        rw_buffer_printf(&names, RW_UCX_DEVICES ":%d", port);
    }
    if (all_ranks_have(plan, RW_NVSHMEM_NICS)) {
        rw_env_set(variables, RW_NVSHMEM_MAPPING, "1");
        rw_buffer_printf(&names, "%s" RW_NVSHMEM_NICS ":%d", names.length ? "," : "", port);
    }
    need_memory(!names.failed);
    if (names.length == 0)
        return "the plan leaves UCX and NVSHMEM to themselves";
    rw_env_set(variables, "VLLM_GPU_NIC_PCIE_MAPPING", "%s", rw_buffer_text(&pairs));
    rw_env_set(variables, "VLLM_NIC_SELECTION_VARS", "%s", rw_buffer_text(&names));
    return NULL;
}
