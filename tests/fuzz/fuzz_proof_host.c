/*
 * A real host of the proof, whose real leader's messages are garbled, repeated and dropped. It
 * never probes or measures from an address that it lacks, says only what its leader understands,
 * and what it agrees to names one of its interfaces.
 *
 * Nothing is sent anywhere: this file stands in for proof/prober.c and net/route.c when linking.
 */
#include "puppet.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proof/host.h"
#include "proof/prober.h"

enum { MOST_PROBES = 64 };

static struct dice dice;
static struct rw_ifaddrs own;

struct rw_prober {
    struct rw_prober_hooks hooks;
    struct rw_target probes[MOST_PROBES];
    int probe_count;
};

struct rw_route rw_route_to(const struct rw_ifaddrs *ifaddrs, const struct rw_address *target)
{
    (void)target;
    return (struct rw_route){true, roll_from(&dice, 1, ifaddrs->count + 1) - 1};
}

struct rw_prober *rw_prober_new(uint64_t nonce, int host, const struct rw_prober_hooks *hooks,
                                rw_error *error)
{
    (void)nonce, (void)host, (void)error;
    struct rw_prober *prober = calloc(1, sizeof *prober);
    check(prober);
    prober->hooks = *hooks;
    return prober;
}

void rw_prober_free(struct rw_prober *prober)
{
    free(prober);
}

int rw_prober_port(const struct rw_prober *prober)
{
    return prober ? 40000 : -1;
}

int rw_prober_fd(const struct rw_prober *prober)
{
    return prober ? 0 : -1;
}

static void end_last_probe(struct rw_prober *prober, enum rw_fault fault)
{
    prober->hooks.probed(prober->hooks.owner, &prober->probes[--prober->probe_count], fault, EIO);
}

void rw_prober_work(struct rw_prober *prober)
{
    static const enum rw_fault faults[] = {RW_FAULT_NONE, RW_FAULT_ERROR, RW_FAULT_WRONG_HOST};
    while (prober->probe_count > 0 && roll(&dice, 4) != 3)
        end_last_probe(prober, pick(&dice, faults));
}

void rw_prober_cancel(struct rw_prober *prober)
{
    while (prober->probe_count > 0)
        end_last_probe(prober, RW_FAULT_NO_ANSWER);
}

static void check_target(const struct rw_target *target)
{
    check(target->ifaddr >= 0 && target->ifaddr < own.count);
    check(target->path >= 0 && target->path < RW_MAX_ANCHORS && target->port > 0);
}

void rw_prober_probe(struct rw_prober *prober, const struct rw_target *target)
{
    check_target(target);
    prober->probes[prober->probe_count++] = *target;
    if (prober->probe_count == MOST_PROBES)
        end_last_probe(prober, RW_FAULT_ERROR);
}

void rw_prober_measure(struct rw_prober *prober, const struct rw_target *target,
                       enum rw_measure what)
{
    check_target(target);
    check(what < RW_MEASURES);
    prober->hooks.measured(prober->hooks.owner, (struct rw_reading){.rate = roll(&dice, 256)});
}

struct job {
    struct rw_proof_leader *leader;
    struct puppet other; /* host 0 */
    struct rw_proof_host *host;
    bool is_misled; /* some message to the host was not the leader's */
    rw_time now;
};

/* Its facts are this machine's, so the leader is given a puppet's, which are the same anywhere. */
static void on_send(void *owner, struct rw_span message)
{
    struct job *job = owner;
    struct rw_codec codec = rw_reader(message);
    struct rw_host facts = {0};
    if (rw_read_kind(&codec, RW_PROOF_MESSAGES) != RW_PROOF_FACTS) {
        check(rw_proof_leader_receive(job->leader, 1, message, job->now) || job->is_misled);
        return;
    }
    rw_code_facts(&codec, &facts);
    check(!codec.failed && facts.ifaddrs.count > 0);
    own = facts.ifaddrs;
    for (int i = 0; i < own.count; i++) {
        own.at[i].address = (struct rw_address){AF_INET, {10, (uint8_t)i, 0, 2}, 0};
        own.at[i].running = true;
    }
    RW_AUTO(rw_buffer_free) struct rw_buffer rewritten = {0};
    codec = rw_message_writer(&rewritten, RW_PROOF_FACTS);
    rw_code_facts(&codec, &facts);
    check(rw_proof_leader_receive(job->leader, 1, rw_buffer_span(&rewritten), job->now));
}

/* False if the host gives up. */
static bool deliver(struct job *job, struct rw_span message)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer garbled = {0};
    rw_buffer_add(&garbled, message.start, message.length);
    damage(&dice, &garbled);
    static const int copies[] = {1, 1, 1, 1, 1, 1, 0, 2};
    int count = pick(&dice, copies);
    job->is_misled |= count != 1 || garbled.length != message.length ||
                      memcmp(garbled.data, message.start, message.length) != 0;
    char *copy = exact_copy(rw_buffer_span(&garbled));
    rw_error error = {""};
    bool goes_on = true;
    for (; goes_on && count > 0; count--)
        goes_on = rw_proof_host_receive(job->host, (struct rw_span){copy, garbled.length}, &error);
    free(copy);
    check(goes_on || (job->is_misled && *error.text));
    return goes_on;
}

static void prove(struct job *job)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer message = {0};
    for (int idle = 0; idle < 4; idle++) {
        while (puppet_next(&job->other, &message))
            rw_proof_leader_receive(job->leader, 0, rw_buffer_span(&message), job->now);
        rw_proof_host_work(job->host);
        struct rw_proof_action action = rw_proof_leader_step(job->leader, job->now);
        if (action.kind == RW_PROOF_SEND && action.host == 0)
            puppet_receive(&job->other, action.message);
        else if (action.kind == RW_PROOF_SEND && !deliver(job, action.message))
            return;
        if (action.deadline != RW_NEVER) {
            job->now = action.deadline;
            idle = 0;
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* With these two set, the host looks up no name. */
    RW_AUTO(rw_env_free) struct rw_env env = {0};
    rw_env_set(&env, "GLOO_SOCKET_IFNAME", "lo");
    rw_env_set(&env, "NCCL_COMM_ID", "10.0.0.1:1");
    rw_env_set(&env, "NCCL_SOCKET_IFNAME", "%s", ""); /* whatever /etc/nccl.conf says */
    dice = (struct dice){data, size};
    struct job job = {rw_proof_leader_new(2, 1, roll(&dice, 2), 0), .other = {.dice = &dice}};
    const struct rw_proof_host_request request = {"bravo",     "gloo",          .alone = true,
                                                  .env = &env, .send = on_send, .owner = &job};
    job.host = rw_proof_host_new(&request, &(rw_error){""});
    check(job.host);
    puppet_introduce(&job.other);
    prove(&job);

    const struct rw_agreement *agreement = rw_proof_host_agreement(job.host);
    const char *name = agreement ? rw_env_get(&agreement->env, "RANKWIRE_IFNAME") : "lo";
    bool is_own = strcmp(name, "lo") == 0;
    for (int i = 0; i < own.count; i++)
        is_own |= strcmp(own.at[i].name, name) == 0;
    check(is_own && (!agreement || rw_proof_host_fd(job.host) < 0));
    check(job.is_misled || (agreement != NULL) == (rw_proof_result(job.leader) == RW_AGREED));
    check(size > 0 || agreement);
    rw_proof_host_free(job.host);
    rw_proof_leader_free(job.leader);
    rw_buffer_free(&job.other.unsent);
    rw_ifaddrs_free(&own);
    return 0;
}
