/* Sockets, NUMA nodes, caches and cores, and which CPUs this process may use. */
#include <sched.h>
#include <unistd.h>

#include "machine/sysfs.h"

#define CPU "/sys/devices/system/cpu/"
#define NODE "/sys/devices/system/node/"

/* One CPU's file names its whole domain, so this reads one file for each domain, not each CPU. */
static void discover_level(const struct rw_discovery *discovery, enum rw_level level,
                           const char *file)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    rw_machine *machine = discovery->machine;
    struct rw_cpus seen = {0}, cpus;
    for (int cpu = -1; (cpu = rw_cpus_from(&machine->cpus, cpu + 1)) >= 0;) {
        if (rw_cpus_has(&seen, cpu))
            continue;
        const char *list = rw_sysfs_read(discovery, &text, CPU "cpu%d/%s", cpu, file);
        if (!rw_cpus_parse_list(list, &cpus) || !rw_cpus_has(&cpus, cpu))
            return; /* this kernel does not tell */
        int id = RW_UNKNOWN;
        if (level == RW_SOCKET)
            id = rw_sysfs_number(discovery, rw_max_id(level),
                                 CPU "cpu%d/topology/physical_package_id", cpu);
        cpus = rw_cpus_common(&cpus, &machine->cpus);
        rw_cpus_merge(&seen, &cpus);
        rw_machine_add_domain(machine, level, id, &cpus);
    }
}

static void discover_nodes(const struct rw_discovery *discovery)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    struct rw_cpus nodes, cpus;
    rw_cpus_parse_list(rw_sysfs_read(discovery, &text, NODE "online"), &nodes);
    for (int id = -1; (id = rw_cpus_from(&nodes, id + 1)) >= 0 && id < RW_MAX_NUMA;) {
        rw_cpus_parse_list(rw_sysfs_read(discovery, &text, NODE "node%d/cpulist", id), &cpus);
        cpus = rw_cpus_common(&cpus, &discovery->machine->cpus);
        if (!rw_cpus_empty(&cpus))
            rw_machine_add_domain(discovery->machine, RW_NUMA, id, &cpus);
    }
}

static bool ask_affinity(struct rw_cpus *allowed)
{
    return sched_getaffinity(getpid(), sizeof *allowed, (cpu_set_t *)allowed) == 0;
}

/* Unlike the system call, the file also lists CPUs that are offline, or yet to be plugged in. */
static bool read_affinity(const struct rw_discovery *discovery, struct rw_cpus *allowed)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    const char *status = rw_sysfs_read(discovery, &text, "/proc/self/status");
    struct rw_cpu_list list;
    return rw_keyed_value(status, "Cpus_allowed_list", list.text, sizeof list.text) &&
           rw_cpus_parse_list(list.text, allowed);
}

/* The kernel keeps the affinity inside the cgroup's CPU set. */
static void discover_allowed(const struct rw_discovery *discovery)
{
    rw_machine *machine = discovery->machine;
    bool is_exact = !*discovery->root && ask_affinity(&machine->allowed);
    if (!is_exact && !read_affinity(discovery, &machine->allowed) &&
        !ask_affinity(&machine->allowed))
        rw_error_set_errno(&machine->failure, "cannot read this process's affinity among %d CPUs",
                           RW_MAX_CPUS);
    /* Without sysfs no CPU is online. LXCFS shows CPUs 0 to N-1, whichever a container has. */
    if (is_exact ? !rw_cpus_within(&machine->allowed, &machine->cpus)
                 : !rw_cpus_overlap(&machine->allowed, &machine->cpus))
        machine->cpus = machine->allowed;
}

void rw_discover_cpus(const struct rw_discovery *discovery)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    rw_cpus_parse_list(rw_sysfs_read(discovery, &text, CPU "online"), &discovery->machine->cpus);
    discover_allowed(discovery);
    discover_level(discovery, RW_SOCKET, "topology/core_siblings_list");
    discover_level(discovery, RW_CACHE, "cache/index3/shared_cpu_list");
    discover_level(discovery, RW_CORE, "topology/thread_siblings_list");
    discover_nodes(discovery);
}
