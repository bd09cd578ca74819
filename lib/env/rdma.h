/* What the user and the site have said of this host's RDMA NICs, to any library. */
#pragma once

#include "base/string_list.h"
#include "env/conf.h"
#include "env/libraries.h"

struct rw_rdma_settings {
    struct rw_conf nccl;
    bool is_off;     /* whether some library is, or may be, told to do without RDMA */
    bool ucx_is_set; /* whether its NICs are chosen already */
    bool ucx_lacks_tcp;
    bool nvshmem_is_set;
    struct rw_strings tcp_devices; /* what UCX would use for TCP, which a list of NICs must keep */
    rw_error problem;              /* why NCCL's files were not read, or empty */
};

/* Fills a zeroed one. False without memory. */
bool rw_rdma_settings_read(struct rw_rdma_settings *settings, const struct rw_env *env);
void rw_rdma_settings_free(struct rw_rdma_settings *settings);

/* As NCCL reads one: in C's syntax, whatever follows it, and not at all if it is a word. */
long long rw_nccl_number(const struct rw_conf *nccl, const char *name, long long otherwise);

/* Whether this host shows any RDMA device, which costs a look into three folders. */
bool rw_may_have_rdma(void);

#define RW_UCX_DEVICES "UCX_NET_DEVICES"
#define RW_NVSHMEM_NICS "NVSHMEM_HCA_LIST"
#define RW_NVSHMEM_MAPPING "NVSHMEM_ENABLE_NIC_PE_MAPPING"

/* Keeps UCX to loopback and `selection`. Does nothing if that is empty, if the user or the site has
 * chosen devices or turned TCP off, or if the host has an RDMA device, which the list would drop.
 */
void rw_ucx_confine_tcp(const struct rw_selection *selection, const struct rw_ifaddrs *ifaddrs,
                        const struct rw_env *user, struct rw_env *env);

/* Adds the proven interface to a rank's UCX_NET_DEVICES, if it has one of ours. That may be a
 * bridge, which `tcp_devices` leaves out. `network` has the variables that follow from the proof.
 */
void rw_ucx_keep_proven(struct rw_env *ours, const struct rw_env *network);
