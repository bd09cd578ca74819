/*
 * What the fabric's leader and each host's helper, `rankwire-probe verbs`, say to each other. The
 * host only passes the messages on, each as one packet of a socket that is the helper's standard
 * input. The helper leaves when that closes.
 *
 *     helper                    leader
 *     INVENTORY             ->            unasked, at its start
 *                           <-  OPEN      a wave of trials: make a queue pair for each
 *     OPENED                ->            the address of each
 *                           <-  CONNECT   the address of each one's peer
 *     CONNECTED             ->
 *                           <-  SEND      every peer is ready
 *     RESULTS               ->            the queue pairs last until the next OPEN
 *
 * A trial joins two queue pairs, on two hosts, as NCCL would. Each end sends a short message and
 * then one of several full-size packets, and checks that those of the other carry the trial's
 * nonce.
 *
 * A helper that cannot do its own part answers UNABLE, which says nothing about the fabric.
 */
#pragma once

#include "fabric/inventory.h"
#include "link/codec.h"

enum {
    RW_MAX_TRIALS = 1024,         /* of one host in one wave */
    RW_MAX_FABRIC_MESSAGE = 65536 /* in bytes */
};

enum rw_fabric_message {
    RW_FABRIC_INVENTORY,
    RW_FABRIC_OPEN,      /* an rw_wave, then an rw_trial_start for each trial */
    RW_FABRIC_OPENED,    /* an rw_qp_address for each */
    RW_FABRIC_CONNECT,   /* an rw_qp_address for each */
    RW_FABRIC_CONNECTED, /* nothing */
    RW_FABRIC_SEND,      /* nothing */
    RW_FABRIC_RESULTS,   /* an rw_trial_result for each; after measuring, any rw_counter_rise */
    RW_FABRIC_UNABLE,    /* a string: why, as a clause */
    RW_FABRIC_MESSAGES
};

struct rw_wave {
    int count;
    /* In milliseconds. CONNECT gives up what is left once nothing has succeeded for so long, and
     * SEND after half as long again. Resolving a RoCE address can block for a second, so trials
     * connect side by side. */
    int timeout;
    /* After the messages, each trial in turn times RDMA writes to its peer. That takes at most
     * RW_MEASURE_TIME for each. */
    bool measures;
};

#define RW_MEASURE_TIME (250 * INT64_C(1000))

struct rw_trial_start {
    int port, gid;  /* positions in the inventory */
    uint64_t nonce; /* the same at both ends */
};

struct rw_qp_address {
    int number;
    int lid;
    int mtu; /* its port's, in bytes; a trial takes the lower of the two */
    bool is_roce;
    uint8_t gid[16];
};

/* How far one end came. A trial is as good as the worse of its ends. */
enum rw_trial_outcome {
    RW_NOT_CONNECTED, /* its peer's address could not be used or resolved */
    RW_UNANSWERED,
    RW_SHORT_ONLY, /* the short message passed, and the full-size one was lost */
    RW_DELIVERED,  /* both of its own were acknowledged, and none came with another nonce */
    RW_TRIAL_OUTCOMES
};

struct rw_trial_result {
    enum rw_trial_outcome outcome;
    int round_trip; /* the shortest of a small write, in nanoseconds; 0 if not measured */
    int rate;       /* in Mb/s, at least 1 if measured */
};

/* One of a port's error counters, which rose while the wave was measured. */
struct rw_counter_rise {
    int port;
    const char *name;
    int by;
};

/* Reading allocates the ports, which the caller frees. */
void rw_code_inventory(struct rw_codec *codec, struct rw_inventory *inventory);

void rw_code_wave(struct rw_codec *codec, struct rw_wave *wave);
void rw_code_qp_address(struct rw_codec *codec, struct rw_qp_address *address);
void rw_code_trial_result(struct rw_codec *codec, struct rw_trial_result *result);

/* Reading fails for a port or a GID that the inventory lacks. */
void rw_code_trial_start(struct rw_codec *codec, struct rw_trial_start *start,
                         const struct rw_inventory *inventory);
void rw_code_counter_rise(struct rw_codec *codec, struct rw_counter_rise *rise,
                          const struct rw_inventory *inventory);
