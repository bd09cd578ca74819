#include "env/rdma.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "net/interfaces.h"

long long rw_nccl_number(const struct rw_conf *nccl, const char *name, long long otherwise)
{
    const char *text = rw_env_nonempty(&nccl->values, name);
    char *end = NULL;
    long long number = text ? strtoll(text, &end, 0) : 0;
    return end != text ? number : otherwise;
}

static bool nccl_does_without(const struct rw_conf *nccl)
{
    const char *transport = rw_env_get(&nccl->values, "NCCL_NET");
    return rw_nccl_number(nccl, "NCCL_IB_DISABLE", 0) != 0 ||
           (transport && strcasecmp(transport, "Socket") == 0) ||
           rw_env_get(&nccl->doubts, "NCCL_IB_DISABLE") || rw_env_get(&nccl->doubts, "NCCL_NET");
}

/* For UCX_TLS and FI_PROVIDER: [^]name,... Whether the list leaves out any of `wanted` by name, or
 * names none of them. Those are prefixes, and end with NULL. */
static bool leaves_out(const char *list, const char *const *wanted)
{
    bool excludes = *list == '^', names_one = false;
    struct rw_span entry;
    for (const char *rest = list + excludes; rw_next_field(&rest, ',', &entry);)
        for (const char *const *prefix = wanted; *prefix; prefix++)
            names_one |= rw_starts_with(entry.start + (*entry.start == '\\'), *prefix);
    return excludes == names_one;
}

/* Takes a setting from wherever it comes: to leave a library alone is never wrong. */
static void consider(void *context, const char *name, const char *value, const char *path)
{
    static const char *const ucx_verbs[] = {"all", "ib", "rc", "ud", "dc", NULL};
    static const char *const libfabric_rdma[] = {"verbs", "mlx", "ucx", "psm", "efa", "cxi", NULL};
    struct rw_rdma_settings *settings = context;
    (void)path;
    if (strcmp(name, "UCX_TLS") == 0)
        settings->ucx_lacks_tcp |= leaves_out(value, (const char *const[]){"all", "tcp", NULL});
    if (strcmp(name, RW_UCX_DEVICES) == 0)
        settings->ucx_is_set = true;
    else if (strcmp(name, "UCX_TLS") == 0)
        settings->is_off |= leaves_out(value, ucx_verbs);
    else if (strcmp(name, "FI_PROVIDER") == 0 && *value)
        settings->is_off |= leaves_out(value, libfabric_rdma);
    else if (strcmp(name, "NVSHMEM_REMOTE_TRANSPORT") == 0)
        settings->is_off |= strcasecmp(value, "none") == 0;
    else if (rw_starts_with(name, "NVSHMEM_HCA_") || strcmp(name, RW_NVSHMEM_MAPPING) == 0)
        settings->nvshmem_is_set = true;
}

static void consider_all(struct rw_rdma_settings *settings, const struct rw_env *variables)
{
    for (size_t i = 0; i < variables->count; i++) {
        const char *entry = variables->entries[i];
        char name[64] = "";
        size_t length = strcspn(entry, "=");
        memcpy(name, entry, RW_MIN(length, sizeof name - 1));
        consider(settings, name, entry + length + 1, NULL);
    }
}

static bool is_bridge(const char *interface)
{
    char path[64];
    snprintf(path, sizeof path, "/sys/class/net/%s/bridge", interface);
    return access(path, F_OK) == 0;
}

static bool carries_ucx_tcp(const struct rw_ifaddrs *ifaddrs, int at)
{
    const struct rw_ifaddr *ifaddr = &ifaddrs->at[at];
    if (!ifaddr->running || rw_is_ipv6_link_local(&ifaddr->address) || strpbrk(ifaddr->name, ":,"))
        return false;
    for (int i = 0; i < at; i++)
        if (strcmp(ifaddrs->at[i].name, ifaddr->name) == 0 &&
            !rw_is_ipv6_link_local(&ifaddrs->at[i].address))
            return false;
    return true;
}

/* Newer releases of UCX pass over bridges, and complain of one that is named. Older ones need it
 * where the host has nothing else. */
static void add_tcp_devices(struct rw_strings *devices, const struct rw_ifaddrs *ifaddrs)
{
    RW_AUTO(rw_strings_free) struct rw_strings bridges = {0};
    bool reaches_out = false;
    for (int i = 0; i < ifaddrs->count; i++) {
        const struct rw_ifaddr *ifaddr = &ifaddrs->at[i];
        if (!ifaddr->first_of_family || !carries_ucx_tcp(ifaddrs, i))
            continue;
        bool bridge = is_bridge(ifaddr->name);
        rw_strings_add(bridge ? &bridges : devices, "%s", ifaddr->name);
        reaches_out |= !bridge && !rw_is_loopback(&ifaddr->address);
    }
    for (size_t i = 0; !reaches_out && i < bridges.count; i++)
        rw_strings_add(devices, "%s", bridges.at[i]);
    devices->failed |= bridges.failed;
}

/* Verbs, as a host or only a container's runtime shows them, and Cray's Aries. */
bool rw_may_have_rdma(void)
{
    static const char *const patterns[] = {"/sys/class/infiniband/*", "/dev/infiniband/uverbs*",
                                           "/sys/class/gni/*"};
    int status = GLOB_NOMATCH;
    for (size_t i = 0; status == GLOB_NOMATCH && i < RW_COUNT(patterns); i++) {
        glob_t found = {0};
        status = glob(patterns[i], GLOB_NOSORT, NULL, &found);
        globfree(&found);
    }
    return status != GLOB_NOMATCH;
}

void rw_ucx_confine_tcp(const struct rw_selection *selection, const struct rw_ifaddrs *ifaddrs,
                        const struct rw_env *user, struct rw_env *env)
{
    RW_AUTO(rw_rdma_settings_free) struct rw_rdma_settings settings = {0};
    RW_AUTO(rw_buffer_free) struct rw_buffer devices = {0};
    if (selection->count == 0 || rw_may_have_rdma())
        return;
    env->failed |= !rw_rdma_settings_read(&settings, user);
    if (settings.ucx_is_set || settings.ucx_lacks_tcp)
        return;
    rw_buffer_printf(&devices, "lo");
    for (int i = 0; i < selection->count; i++) {
        const struct rw_ifaddr *ifaddr = &ifaddrs->at[selection->at[i]];
        if (strpbrk(ifaddr->name, ":,"))
            return;
        if (!rw_is_loopback(&ifaddr->address))
            rw_buffer_printf(&devices, ",%s", ifaddr->name);
    }
    rw_env_set(env, RW_UCX_DEVICES, "%s", rw_buffer_text(&devices));
    env->failed |= devices.failed;
}

void rw_ucx_keep_proven(struct rw_env *ours, const struct rw_env *network)
{
    const char *devices = rw_env_get(ours, RW_UCX_DEVICES);
    const char *proven = rw_env_nonempty(network, "RANKWIRE_IFNAME");
    if (!devices || !proven || strpbrk(proven, ":,"))
        return;
    struct rw_span device;
    for (const char *rest = devices; rw_next_field(&rest, ',', &device);)
        if (rw_span_is(device, proven))
            return;
    rw_env_set(ours, RW_UCX_DEVICES, "%s,%s", devices, proven);
}

bool rw_rdma_settings_read(struct rw_rdma_settings *settings, const struct rw_env *env)
{
    RW_AUTO(rw_conf_free) struct rw_conf nvshmem = {0};
    RW_AUTO(rw_ifaddrs_free) struct rw_ifaddrs ifaddrs = {0};
    settings->is_off = !rw_conf_read_nccl(&settings->nccl, env, &settings->problem) ||
                       nccl_does_without(&settings->nccl);
    rw_conf_read_nvshmem(&nvshmem, env);
    consider_all(settings, env);
    consider_all(settings, &settings->nccl.values);
    consider_all(settings, &nvshmem.values);
    rw_conf_visit_ucx(env, consider, settings);
    if (rw_read_ifaddrs(&ifaddrs, &(rw_error){""}))
        add_tcp_devices(&settings->tcp_devices, &ifaddrs);
    return !rw_conf_failed(&nvshmem) && !settings->tcp_devices.failed;
}

void rw_rdma_settings_free(struct rw_rdma_settings *settings)
{
    rw_conf_free(&settings->nccl);
    rw_strings_free(&settings->tcp_devices);
}
