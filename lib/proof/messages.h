/*
 * What the leader, on the first host, and each host say to each other.
 *
 *     host                      leader
 *     FACTS                 ->            interfaces and settings
 *                           <-  ANCHORS
 *     ROUTES                ->            how it would reach each, and its probe port
 *                           <-  PROBE     whom to try on each path
 *     REPORT...             ->            each failure, or that a path is clear
 *                           <-  PING      before anything is given up
 *     PONG                  ->
 *                           <-  CANCEL    if some path is not worth more waiting
 *     REPORT..., CANCELLED  ->
 *                           <-  MEASURE   any number of times
 *     MEASURED              ->
 *                           <-  FABRIC    if hosts have RDMA: any number, see fabric/messages.h
 *     FABRIC                ->
 *                           <-  DECISION
 *
 * A job on one machine goes from FACTS straight to DECISION. A refusal is for the caller to spread.
 */
#pragma once

#include "link/codec.h"
#include "proof/choose.h"

#define RW_MAX_HOSTS (1 << 20)

enum rw_proof_message {
    RW_PROOF_FACTS,
    RW_PROOF_ANCHORS,
    RW_PROOF_ROUTES,
    RW_PROOF_PROBE,
    RW_PROOF_REPORT,
    RW_PROOF_PING,
    RW_PROOF_PONG,
    RW_PROOF_CANCEL,
    RW_PROOF_CANCELLED,
    RW_PROOF_MEASURE,
    RW_PROOF_MEASURED,
    RW_PROOF_DECISION,
    RW_PROOF_FABRIC,
    RW_PROOF_MESSAGES
};

struct rw_anchors_message {
    uint64_t nonce;
    int host; /* the receiver's own number */
    int count;
    struct rw_address addresses[RW_MAX_ANCHORS];
};

enum rw_measure {
    RW_MEASURE_BRIEF, /* enough to tell a fast network from a slow one */
    RW_MEASURE_LONG,  /* for a figure that is worth printing */
    RW_MEASURE_MTU,   /* where full-size packets are lost: which ones are not? */
    RW_MEASURES
};

/* PROBE is any number of these, those of a path together. MEASURE is one, and what to measure. */
struct rw_target {
    int path, peer;
    struct rw_address address;
    int port;
    int ifaddr; /* the prober's own, on this path */
};

struct rw_report {
    int path;
    struct rw_failure failure; /* RW_FAULT_NONE: every peer was reached */
    struct rw_detour detour;
};

struct rw_decision {
    bool one_machine;
    struct rw_assignment assignment;
    const char *summary;
    struct rw_span warnings;
    struct rw_span fabric_variables; /* a packed list of NAME=value */
};

/* Reading allocates the host's ifaddrs and its routes. Counts bound what is read. */
void rw_code_facts(struct rw_codec *codec, struct rw_host *host);
void rw_code_anchors(struct rw_codec *codec, struct rw_anchors_message *anchors);
void rw_code_routes(struct rw_codec *codec, struct rw_host *host, int anchor_count);
void rw_code_report(struct rw_codec *codec, struct rw_report *report, int host_count,
                    int ifaddr_count);
void rw_code_reading(struct rw_codec *codec, struct rw_reading *reading);
void rw_code_decision(struct rw_codec *codec, struct rw_decision *decision, int ifaddr_count);

/* False if the codec has failed. A target is its far end, which is the same for all who probe that
 * peer, and then its ifaddr. */
bool rw_code_target(struct rw_codec *codec, struct rw_target *target, int ifaddr_count);
void rw_code_far_end(struct rw_codec *codec, struct rw_target *target);
