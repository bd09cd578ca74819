#include "fleet.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/say.h"
#include "proof/messages.h"

#define RANKS 8
#define ARRIVALS_TAKE (10 * RW_SECOND)
#define RANKS_TAKE (10 * RW_SECOND)
#define OUTAGE_AFTER RW_SECOND
#define GIVE_UP_AFTER (120 * RW_SECOND)

/* A prime above any count of hosts, so that its multiples visit them all, and out of order. */
#define SHUFFLE INT64_C(2654435761)

enum nic { LOOPBACK, BRIDGE, MANAGEMENT, FIRST_RAIL, NICS = FIRST_RAIL + 4 };
enum state { ABSENT, WAITING, RUNNING, DONE, SILENT, GONE };

struct launcher {
    enum state state;
    int round;
    rw_time started_at;
};

struct fleet {
    enum scenario scenario;
    int hosts, size, arrived, gone, started;
    int most_probes;
    rw_time now;
    struct launcher *launchers;
    struct rw_buffer mail; /* host, message, host, message... */
    struct rw_buffer proof, bytes;
    fleet_send *send;
    void *owner;
};

static void expect(bool holds, const char *what)
{
    if (holds)
        return;
    say("the simulated job went wrong: %s", what);
    exit(EXIT_FAILURE);
}

/* What the hosts are */

struct name {
    char text[16];
};

static struct name name_of(int host)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "node%d", host);
    return name;
}

static struct rw_address address_of(int host, enum nic nic)
{
    if (nic == LOOPBACK)
        return RW_LOOPBACK;
    if (nic == BRIDGE)
        return (struct rw_address){AF_INET, {172, 17, 0, 1}, 0};
    return (struct rw_address){AF_INET, {10, (uint8_t)nic, (uint8_t)(host >> 8), (uint8_t)host}, 0};
}

static struct rw_ifaddr ifaddr_of(int host, enum nic nic)
{
    static const char *const names[NICS] = {"lo", "docker0", "eth0", "ib0", "ib1", "ib2", "ib3"};
    struct rw_ifaddr ifaddr = {.address = address_of(host, nic), .prefix = 16, .mtu = 1500};
    rw_copy_text(ifaddr.name, sizeof ifaddr.name, names[nic]);
    ifaddr.speed = nic >= FIRST_RAIL ? 400000 : nic == MANAGEMENT ? 25000 : 0;
    ifaddr.running = ifaddr.first = ifaddr.first_of_family = true;
    return ifaddr;
}

int fleet_size(enum scenario scenario, int hosts)
{
    return hosts + (scenario == SCENARIO_C10D);
}

struct rendezvous_config fleet_config(enum scenario scenario, int hosts)
{
    return (struct rendezvous_config){.min_hosts = hosts,
                                      .max_hosts = hosts,
                                      .shares_store = true,
                                      .is_static = scenario != SCENARIO_C10D,
                                      .silence = {2 * RW_SECOND, 5 * RW_SECOND}};
}

struct host_info fleet_host_info(enum scenario scenario, int hosts, int host, const char *name)
{
    return (struct host_info){.id = (uint64_t)host + 1,
                              .host = name,
                              .run_id = "none",
                              .role = "default",
                              .script = "train.py",
                              .is_static = scenario != SCENARIO_C10D,
                              .min_hosts = hosts,
                              .max_hosts = hosts,
                              .node_rank = scenario == SCENARIO_C10D ? -1 : host,
                              .ranks = RANKS,
                              .replica_size = 1,
                              .problem = ""};
}

/* Sending */

static void send_message(struct fleet *fleet, int host, struct message message)
{
    message.round = fleet->launchers[host].round;
    message_write(message, &fleet->bytes);
    fleet->send(fleet->owner, host, rw_buffer_span(&fleet->bytes));
}

static void send_proof(struct fleet *fleet, int host)
{
    send_message(fleet, host,
                 (struct message){MESSAGE_PROOF, .proof = rw_buffer_span(&fleet->proof)});
}

static void end_ranks(struct fleet *fleet, int host, enum rank_end end)
{
    char ends[RANKS];
    for (int rank = 0; rank < RANKS; rank++)
        ends[rank] = (char)end;
    fleet->launchers[host].state = DONE;
    if (end == RANK_FINISHED)
        send_message(fleet, host, (struct message){.kind = MESSAGE_FINISHING});
    send_message(
        fleet, host,
        (struct message){MESSAGE_DONE, .outcome = {{ends, RANKS}, .first.local_rank = -1}});
}

static void leave(struct fleet *fleet, int host)
{
    fleet->launchers[host].state = GONE;
    fleet->gone++;
    fleet->send(fleet->owner, host, (struct rw_span){"", 0});
}

/* The proof */

static void give_facts(struct fleet *fleet, int host)
{
    struct name name = name_of(host);
    struct rw_ifaddr ifaddrs[NICS];
    for (enum nic nic = 0; nic < NICS; nic++)
        ifaddrs[nic] = ifaddr_of(host, nic);
    struct rw_host facts = {.name = name.text,
                            .machine = (uint64_t)host,
                            .backend = RW_NCCL,
                            .control = address_of(host, MANAGEMENT),
                            .ifaddrs = {ifaddrs, NICS}};
    struct rw_codec codec = rw_message_writer(&fleet->proof, RW_PROOF_FACTS);
    rw_code_facts(&codec, &facts);
    send_proof(fleet, host);
}

static void give_routes(struct fleet *fleet, int host, struct rw_codec *input)
{
    static struct rw_anchors_message anchors;
    struct rw_route routes[RW_MAX_ANCHORS];
    rw_code_anchors(input, &anchors);
    for (int a = 0; a < anchors.count; a++) {
        const uint8_t *bytes = anchors.addresses[a].bytes;
        routes[a] =
            bytes[0] == 10 ? (struct rw_route){true, bytes[1]} : (struct rw_route){false, BRIDGE};
    }
    struct rw_codec codec = rw_message_writer(&fleet->proof, RW_PROOF_ROUTES);
    rw_code_routes(&codec, &(struct rw_host){.routes = routes, .probe_port = 40000}, anchors.count);
    send_proof(fleet, host);
}

static void probe(struct fleet *fleet, int host, struct rw_codec *input)
{
    int probes[NICS] = {0};
    for (struct rw_target target = {0}; input->input.length > 0 && !input->failed;) {
        rw_code_target(input, &target, NICS);
        expect(target.path < NICS, "there are more paths than networks");
        probes[target.path]++;
    }
    for (int path = 0; path < NICS; path++) {
        if (probes[path] == 0)
            continue;
        fleet->most_probes = RW_MAX(fleet->most_probes, probes[path]);
        struct rw_codec codec = rw_message_writer(&fleet->proof, RW_PROOF_REPORT);
        rw_code_report(&codec, &(struct rw_report){path, .detour.ifaddr = -1}, 0, 0);
        send_proof(fleet, host);
    }
}

static void check_decision(struct rw_codec *input)
{
    struct rw_decision decision = {0};
    rw_code_decision(input, &decision, NICS);
    expect(decision.assignment.main == FIRST_RAIL &&
               decision.assignment.of[RW_NCCL].count == NICS - FIRST_RAIL,
           "the fast networks were not chosen");
}

static void answer_proof(struct fleet *fleet, int host, struct rw_span proof)
{
    struct rw_codec input = rw_reader(proof);
    enum rw_proof_message kind = RW_PROOF_FACTS;
    rw_code_enum(&input, &kind, RW_PROOF_MESSAGES);
    if (kind == RW_PROOF_ANCHORS) {
        give_routes(fleet, host, &input);
    } else if (kind == RW_PROOF_PROBE) {
        probe(fleet, host, &input);
    } else if (kind == RW_PROOF_MEASURE) {
        struct rw_codec codec = rw_message_writer(&fleet->proof, RW_PROOF_MEASURED);
        rw_code_reading(&codec, &(struct rw_reading){.rate = 40000000});
        send_proof(fleet, host);
    } else if (kind == RW_PROOF_DECISION) {
        check_decision(&input);
    } else {
        rw_message_writer(&fleet->proof,
                          kind == RW_PROOF_PING ? RW_PROOF_PONG : RW_PROOF_CANCELLED);
        send_proof(fleet, host);
    }
    expect(!input.failed, "a message of the proof was garbled");
}

/* Receiving */

static void obey(struct fleet *fleet, int host, const struct message *message)
{
    struct launcher *launcher = &fleet->launchers[host];
    if (message->kind == MESSAGE_ASSIGN) {
        expect(message->assignment.first_rank == host * RANKS, "a host was given the wrong ranks");
        launcher->round = message->round;
        give_facts(fleet, host);
    } else if (message->kind == MESSAGE_PROOF) {
        answer_proof(fleet, host, message->proof);
    } else if (message->kind == MESSAGE_START) {
        *launcher = (struct launcher){RUNNING, launcher->round, fleet->now};
        fleet->started++;
    } else if (message->kind == MESSAGE_STOP && launcher->state == RUNNING) {
        end_ranks(fleet, host, RANK_STOPPED);
    } else if (message->kind == MESSAGE_END) {
        int status = fleet->scenario == SCENARIO_OUTAGE ? EXIT_REFUSED : 0;
        RW_AUTO(rw_buffer_free) struct rw_buffer verdict = {0};
        expect(message->event.status == status && fleet->started == fleet->hosts,
               event_describe(&message->event, &verdict));
        if (host > 0)
            leave(fleet, host);
    }
}

static void receive(struct fleet *fleet, int host, struct rw_span bytes)
{
    enum state state = fleet->launchers[host].state;
    struct message message;
    if (state != GONE && bytes.length == 0) {
        leave(fleet, host);
    } else if (state != GONE && state != SILENT) {
        expect(message_read(bytes, &message), "a message was garbled");
        obey(fleet, host, &message);
    }
}

void fleet_post(struct fleet *fleet, int host, struct rw_span message)
{
    struct rw_codec codec = rw_writer(&fleet->mail);
    rw_code_int(&codec, &host, 0, fleet->size);
    rw_code_span(&codec, &message);
    need_memory(!codec.failed);
}

static void read_mail(struct fleet *fleet)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer mail = fleet->mail;
    fleet->mail = (struct rw_buffer){0};
    for (struct rw_codec codec = rw_reader(rw_buffer_span(&mail)); codec.input.length > 0;) {
        int host = 0;
        struct rw_span message = {0};
        rw_code_int(&codec, &host, 0, fleet->size);
        rw_code_span(&codec, &message);
        receive(fleet, host, message);
    }
}

/* Time */

static void arrive(struct fleet *fleet)
{
    int64_t due = RW_MIN(fleet->size, 1 + fleet->size * fleet->now / ARRIVALS_TAKE);
    for (; fleet->arrived < due; fleet->arrived++) {
        bool is_spare = fleet->arrived >= fleet->hosts;
        int host = is_spare ? fleet->arrived : (int)(fleet->arrived * SHUFFLE % fleet->hosts);
        struct name name = name_of(host);
        struct host_info info = fleet_host_info(fleet->scenario, fleet->hosts, host, name.text);
        fleet->launchers[host].state = WAITING;
        send_message(fleet, host, (struct message){MESSAGE_JOIN, .info = info});
    }
}

static void beat(struct fleet *fleet, int host)
{
    struct launcher *launcher = &fleet->launchers[host];
    rw_time ran = launcher->state == RUNNING ? fleet->now - launcher->started_at : 0;
    if (fleet->scenario == SCENARIO_OUTAGE && host % 4 == 3 && ran >= OUTAGE_AFTER)
        launcher->state = SILENT;
    else if (ran >= RANKS_TAKE)
        end_ranks(fleet, host, RANK_FINISHED);
    else if (launcher->state != ABSENT && launcher->state < SILENT)
        send_message(fleet, host, (struct message){.kind = MESSAGE_HEARTBEAT});
}

bool fleet_tick(struct fleet *fleet, rw_time now)
{
    const int ticks_per_beat = HEARTBEAT_INTERVAL / FLEET_TICK;
    expect(now < GIVE_UP_AFTER, "it did not end");
    fleet->now = now;
    read_mail(fleet);
    arrive(fleet);
    for (int host = (int)(now / FLEET_TICK % ticks_per_beat); host < fleet->size;
         host += ticks_per_beat)
        beat(fleet, host);
    return fleet->gone < fleet->size;
}

int fleet_most_probes(const struct fleet *fleet)
{
    return fleet->most_probes;
}

struct fleet *fleet_new(enum scenario scenario, int hosts, fleet_send *send, void *owner)
{
    struct fleet *fleet = must(malloc(sizeof *fleet));
    *fleet =
        (struct fleet){scenario, hosts, fleet_size(scenario, hosts), .send = send, .owner = owner};
    fleet->launchers = must(calloc((size_t)fleet->size, sizeof *fleet->launchers));
    return fleet;
}

void fleet_free(struct fleet *fleet)
{
    rw_buffer_free(&fleet->mail);
    rw_buffer_free(&fleet->proof);
    rw_buffer_free(&fleet->bytes);
    free(fleet->launchers);
    free(fleet);
}
