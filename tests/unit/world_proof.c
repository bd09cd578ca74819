/* The hosts of a world, and a real leader, as a simulation of timed events. */
#include "world.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "proof/explain.h"
#include "unit.h"

#define LATENCY (50 * RW_MS / 1000)
#define FIRST_RETRY (60 * RW_MS)

static struct rw_address address_of(const struct port *port)
{
    return (struct rw_address){AF_INET, {10, (uint8_t)port->network, 0, (uint8_t)port->number}, 0};
}

static int port_on(const struct world_host *host, int network)
{
    int at = host->port_count - 1;
    while (at >= 0 && host->ports[at].network != network)
        at--;
    return at;
}

/* Time */

struct event {
    enum event_kind { TO_HOST, TO_LEADER, PROBE_ENDS, LEADER_STEPS } kind;
    rw_time at;
    int host, probe;
    struct rw_buffer message;
};

struct probe {
    struct rw_target target;
    enum wire wire;
    bool ended;
};

struct host_state {
    rw_time last_arrival[2]; /* by TO_HOST and TO_LEADER: a link keeps its messages in order */
    bool owes_answer;
    struct probe *probes;
    int probe_count;
};

struct run {
    const struct world *world;
    struct rw_proof_leader *leader;
    uint64_t seed;
    rw_time now, deadline;
    struct event *events; /* the latest first */
    size_t event_count, capacity;
    struct host_state hosts[WORLD_HOSTS];
    unsigned confirmed[WORLD_HOSTS];
    struct rw_buffer draft;
    struct outcome outcome;
};

static rw_time delay(struct run *run)
{
    return LATENCY + run->world->latency +
           random_below(&run->seed, (uint32_t)run->world->jitter + 1);
}

static rw_time once_awake(const struct run *run, int host, rw_time at)
{
    const struct world_host *one = &run->world->hosts[host];
    return at >= one->frozen_from && at < one->frozen_until ? one->frozen_until : at;
}

static void schedule(struct run *run, struct event event)
{
    if (event.at == RW_NEVER) {
        rw_buffer_free(&event.message);
        return;
    }
    if (run->event_count == run->capacity) {
        run->events = reallocarray(run->events, run->capacity += 256, sizeof event);
        assert_non_null(run->events);
    }
    size_t slot = run->event_count++;
    for (; slot > 0 && run->events[slot - 1].at <= event.at; slot--)
        run->events[slot] = run->events[slot - 1];
    run->events[slot] = event;
}

static void post(struct run *run, enum event_kind kind, int host, struct rw_span message)
{
    rw_time *last = &run->hosts[host].last_arrival[kind], at = run->now + delay(run);
    at = kind == TO_HOST ? once_awake(run, host, at) : at;
    struct event event = {kind, *last = RW_MAX(*last, at), .host = host};
    rw_buffer_add(&event.message, message.start, message.length);
    schedule(run, event);
}

/* Hosts */

static void send_draft(struct run *run, int host)
{
    post(run, TO_LEADER, host, rw_buffer_span(&run->draft));
}

static void send_facts(struct run *run, int h)
{
    const struct world_host *host = &run->world->hosts[h];
    char name[16];
    snprintf(name, sizeof name, "host%d", h);
    struct rw_host facts = {.name = name, .machine = (uint64_t)h, .backend = RW_NCCL};
    facts.settings[RW_NCCL] = (struct rw_setting){host->nccl, "in the environment", 0};
    for (const struct port *port = host->ports; port < host->ports + host->port_count; port++) {
        struct rw_ifaddr ifaddr = {.address = address_of(port),
                                   .prefix = 24,
                                   .mtu = 1500,
                                   .speed = port->speed,
                                   .running = !port->down};
        snprintf(ifaddr.name, sizeof ifaddr.name, "net%d", port->network);
        assert_true(rw_ifaddrs_add(&facts.ifaddrs, &ifaddr));
    }
    struct rw_codec codec = rw_message_writer(&run->draft, RW_PROOF_FACTS);
    rw_code_facts(&codec, &facts);
    rw_ifaddrs_free(&facts.ifaddrs);
    run->hosts[h].owes_answer = true;
    send_draft(run, h);
}

/* Network 0 has the default route. */
static void send_routes(struct run *run, int h, struct rw_codec *input)
{
    static struct rw_anchors_message anchors;
    const struct world_host *host = &run->world->hosts[h];
    struct rw_route routes[RW_MAX_ANCHORS];
    rw_code_anchors(input, &anchors);
    for (int a = 0; a < anchors.count; a++) {
        routes[a] = (struct rw_route){true, port_on(host, anchors.addresses[a].bytes[1])};
        if (routes[a].ifaddr < 0)
            routes[a] = (struct rw_route){false, port_on(host, 0)};
    }
    struct rw_codec codec = rw_message_writer(&run->draft, RW_PROOF_ROUTES);
    rw_code_routes(&codec, &(struct rw_host){.routes = routes, .probe_port = 40000}, anchors.count);
    send_draft(run, h);
}

static const struct port *far_port(const struct run *run, const struct rw_target *target)
{
    const struct world_host *peer = &run->world->hosts[target->peer];
    return &peer->ports[port_on(peer, target->address.bytes[1])];
}

/* As a real host does, it reports each failure, and a path once all of its probes have passed. */
static void end_probe(struct run *run, int h, struct probe *probe)
{
    static const enum rw_fault faults[] = {RW_FAULT_NONE, RW_FAULT_ERROR, RW_FAULT_NO_ANSWER,
                                           RW_FAULT_STALLED};
    const struct host_state *host = &run->hosts[h];
    if (probe->ended)
        return;
    probe->ended = true;
    for (int i = 0; i < host->probe_count && probe->wire == WIRE_WORKS; i++)
        if (host->probes[i].target.path == probe->target.path &&
            (!host->probes[i].ended || host->probes[i].wire != WIRE_WORKS))
            return;
    struct rw_report report = {probe->target.path,
                               {faults[probe->wire], h, probe->target.peer, ECONNREFUSED},
                               {.ifaddr = -1}};
    struct rw_codec codec = rw_message_writer(&run->draft, RW_PROOF_REPORT);
    rw_code_report(&codec, &report, 0, 0);
    send_draft(run, h);
}

/* Tries come twice as far apart each time. A probe needs both hosts awake. */
static rw_time end_of_probe(struct run *run, int host, int peer)
{
    rw_time at = run->now + delay(run) + 7 * run->world->latency;
    for (int lost = 0;
         lost < 5 && run->world->loss_odds && one_in(&run->seed, run->world->loss_odds); lost++)
        at += FIRST_RETRY << lost;
    return once_awake(run, host, once_awake(run, peer, at));
}

static void start_probes(struct run *run, int h, struct rw_codec *input)
{
    enum { SHORTEST_TARGET = 24 };
    struct host_state *host = &run->hosts[h];
    assert_null(host->probes);
    host->probes = calloc(input->input.length / SHORTEST_TARGET + 1, sizeof *host->probes);
    assert_non_null(host->probes);
    for (int in_a_row = 0; input->input.length > 0; host->probe_count++) {
        struct probe *probe = &host->probes[host->probe_count];
        assert_true(rw_code_target(input, &probe->target, run->world->hosts[h].port_count));
        probe->wire = wire_between(&run->world->hosts[h].ports[probe->target.ifaddr],
                                   far_port(run, &probe->target));
        in_a_row = in_a_row && probe[-1].target.path == probe->target.path ? in_a_row + 1 : 1;
        run->outcome.most_probes = RW_MAX(run->outcome.most_probes, in_a_row);
        if (probe->wire < WIRE_DROPS)
            schedule(run, (struct event){PROBE_ENDS, end_of_probe(run, h, probe->target.peer),
                                         .host = h, .probe = host->probe_count});
    }
}

static void cancel_probes(struct run *run, int h)
{
    for (int i = 0; i < run->hosts[h].probe_count; i++) {
        struct probe *probe = &run->hosts[h].probes[i];
        if (!probe->ended && probe->wire < WIRE_DROPS)
            probe->wire = WIRE_DROPS;
        end_probe(run, h, probe);
    }
    rw_message_writer(&run->draft, RW_PROOF_CANCELLED);
    send_draft(run, h);
}

static void measure(struct run *run, int h, struct rw_codec *input)
{
    struct rw_target target = {0};
    rw_code_target(input, &target, WORLD_NICS);
    int rate = RW_MIN(run->world->hosts[h].ports[target.ifaddr].rate, far_port(run, &target)->rate);
    struct rw_codec codec = rw_message_writer(&run->draft, RW_PROOF_MEASURED);
    rw_code_reading(&codec, &(struct rw_reading){.rate = rate});
    send_draft(run, h);
}

static void host_receives(struct run *run, int h, struct rw_span message)
{
    struct rw_codec input = rw_reader(message);
    enum rw_proof_message kind = rw_read_kind(&input, RW_PROOF_MESSAGES);
    if (kind == RW_PROOF_ANCHORS) {
        send_routes(run, h, &input);
    } else if (kind == RW_PROOF_PROBE) {
        start_probes(run, h, &input);
    } else if (kind == RW_PROOF_MEASURE) {
        measure(run, h, &input);
    } else if (kind == RW_PROOF_CANCEL) {
        cancel_probes(run, h);
    } else {
        assert_int_equal(kind, RW_PROOF_PING);
        rw_message_writer(&run->draft, RW_PROOF_PONG);
        send_draft(run, h);
    }
    assert_false(input.failed);
}

/* The leader */

static void note_decision(struct run *run, int h, struct rw_codec *input)
{
    struct outcome *outcome = &run->outcome;
    struct rw_decision decision = {0};
    rw_code_decision(input, &decision, run->world->hosts[h].port_count);
    assert_false(input->failed);
    outcome->decisions[h]++;
    outcome->chosen[h] = decision.assignment.main;
    outcome->nccl[h] = decision.assignment.of[RW_NCCL];
    if (h == 0)
        memcpy(outcome->confirmed, run->confirmed, sizeof run->confirmed);
    snprintf(outcome->words, sizeof outcome->words, "%.*s", (int)decision.warnings.length,
             decision.warnings.start);
}

static void leader_sends(struct run *run, int h, struct rw_span message)
{
    struct rw_codec input = rw_reader(message);
    enum rw_proof_message kind = rw_read_kind(&input, RW_PROOF_MESSAGES);
    assert_int_equal(run->outcome.result, RW_UNDECIDED);
    assert_in_range(h, 0, run->world->host_count - 1);
    assert_false(run->hosts[h].owes_answer);
    run->hosts[h].owes_answer = kind != RW_PROOF_PROBE && kind != RW_PROOF_DECISION;
    if (kind == RW_PROOF_DECISION)
        note_decision(run, h, &input);
    else
        post(run, TO_HOST, h, message);
}

static void leader_receives(struct run *run, int h, struct rw_span message)
{
    struct host_state *host = &run->hosts[h];
    struct rw_codec input = rw_reader(message);
    struct rw_report report = {.path = -1};
    if (rw_read_kind(&input, RW_PROOF_MESSAGES) == RW_PROOF_REPORT)
        rw_code_report(&input, &report, WORLD_HOSTS, WORLD_NICS);
    else
        host->owes_answer = false;
    for (int i = 0; i < host->probe_count; i++)
        if (host->probes[i].target.path == report.path && report.failure.fault == RW_FAULT_NONE)
            run->confirmed[h] |= 1U << host->probes[i].target.ifaddr;
    assert_true(rw_proof_leader_receive(run->leader, h, message, run->now));
}

static bool is_owed_an_answer(const struct run *run)
{
    for (int h = 0; h < run->world->host_count; h++)
        if (run->hosts[h].owes_answer)
            return true;
    return false;
}

/* With jitter it is at times stopped between two sends, as a caller with a full queue stops it. */
static void leader_steps(struct run *run)
{
    struct rw_proof_action action;
    run->deadline = RW_NEVER;
    while ((action = rw_proof_leader_step(run->leader, run->now)).kind == RW_PROOF_SEND) {
        leader_sends(run, action.host, action.message);
        if (run->world->jitter && one_in(&run->seed, 8)) {
            schedule(run, (struct event){LEADER_STEPS, .at = run->now + LATENCY});
            return;
        }
    }
    enum rw_proof_result result = rw_proof_result(run->leader);
    assert_int_equal(action.kind == RW_PROOF_DONE, result != RW_UNDECIDED);
    if (run->outcome.result != RW_UNDECIDED) {
        assert_int_equal(result, run->outcome.result);
        return;
    }
    run->outcome.result = result;
    run->outcome.took = run->now;
    run->deadline = action.deadline;
    if (action.kind == RW_PROOF_WAIT)
        assert_true(action.deadline == RW_NEVER ? is_owed_an_answer(run)
                                                : action.deadline > run->now);
}

static void happen(struct run *run, struct event event)
{
    run->now = event.at;
    if (event.kind == TO_HOST)
        host_receives(run, event.host, rw_buffer_span(&event.message));
    else if (event.kind == PROBE_ENDS)
        end_probe(run, event.host, &run->hosts[event.host].probes[event.probe]);
    else if (event.kind == TO_LEADER)
        leader_receives(run, event.host, rw_buffer_span(&event.message));
    /* Messages that come together get one step, as in the server. */
    const struct event *next = run->event_count > 0 ? &run->events[run->event_count - 1] : NULL;
    bool has_more = next && next->kind == TO_LEADER && next->at == run->now;
    if ((event.kind == TO_LEADER || event.kind == LEADER_STEPS) && !has_more)
        leader_steps(run);
    rw_buffer_free(&event.message);
}

struct outcome run_proof(const struct world *world)
{
    struct run run = {.world = world, .seed = world->seed, .deadline = RW_NEVER};
    run.leader = rw_proof_leader_new(world->host_count, 1, world->thorough, 0);
    for (int h = 0; h < world->host_count; h++)
        send_facts(&run, h);
    while (run.event_count > 0 || run.deadline != RW_NEVER) {
        if (run.event_count > 0 && run.events[run.event_count - 1].at <= run.deadline)
            happen(&run, run.events[--run.event_count]);
        else
            happen(&run, (struct event){LEADER_STEPS, .at = run.deadline});
    }
    rw_buffer_truncate(&run.draft, 0);
    if (run.outcome.result == RW_REFUSED)
        rw_copy_text(run.outcome.words, sizeof run.outcome.words,
                     rw_explain_refusal(rw_proof_survey(run.leader), &run.draft));
    rw_proof_leader_free(run.leader);
    rw_buffer_free(&run.draft);
    free(run.events);
    for (int h = 0; h < world->host_count; h++)
        free(run.hosts[h].probes);
    return run.outcome;
}
