#include "puppet.h"

#include <errno.h>

#include "proof/messages.h"

static void post(struct puppet *puppet, const struct rw_buffer *message)
{
    rw_frame_write(&puppet->unsent, rw_buffer_span(message));
}

bool puppet_next(struct puppet *puppet, struct rw_buffer *message)
{
    struct rw_span rest = rw_buffer_span(&puppet->unsent), next;
    if (rw_frame_read(&rest, &next) != RW_PARSED)
        return false;
    rw_buffer_truncate(message, 0);
    rw_buffer_add(message, next.start, next.length);
    rw_buffer_consume(&puppet->unsent, puppet->unsent.length - rest.length);
    return true;
}

static struct rw_ifaddr make_ifaddr(struct puppet *puppet, int position)
{
    static const char *const names[] = {"ens3", "ib0", "docker0", "ens3:1", "lo", "\033[2J\xff"};
    static const int speeds[] = {0, 1000, 400000}, mtus[] = {1500, 9000, 0};
    struct dice *dice = puppet->dice;
    uint8_t network = (uint8_t)(position + roll(dice, 3));
    uint8_t own = (uint8_t)(roll(dice, 8) == 7 ? 1 : puppet->number + 1);
    const struct rw_address addresses[] = {
        {AF_INET, {10, network, 0, own}, 0},
        {AF_INET6, {0xfd, network, [15] = own}, 0},
        {AF_INET6, {0xfe, 0x80, [15] = own}, 0},
        RW_LOOPBACK,
    };
    struct rw_ifaddr ifaddr = {.address = pick(dice, addresses), .prefix = 24};
    ifaddr.mtu = pick(dice, mtus);
    ifaddr.speed = pick(dice, speeds);
    ifaddr.running = roll(dice, 8) != 7;
    rw_copy_text(ifaddr.name, sizeof ifaddr.name,
                 names[(size_t)(position + roll(dice, 8)) % RW_COUNT(names)]);
    return ifaddr;
}

void puppet_introduce(struct puppet *puppet)
{
    static const char *const values[] = {"ens3",    "ib0,ens3", "^docker",  "=ib0",
                                         "missing", "lo",       "10.0.0.1", "10.1.0.0/16"};
    RW_AUTO(rw_buffer_free) struct rw_buffer message = {0};
    struct dice *dice = puppet->dice;
    struct rw_host host = {.name = "puppet"};
    host.machine = roll(dice, 8) == 7 ? 0 : (uint64_t)puppet->number;
    host.backend = (enum rw_library)roll_from(dice, RW_NCCL, RW_LIBRARIES);
    host.skips_proof = roll(dice, 16) == 15;
    for (int count = roll(dice, 3); count > 0; count--) {
        struct rw_setting *setting = &pick(dice, host.settings);
        *setting = (struct rw_setting){pick(dice, values), "in the environment", 0};
    }
    puppet->ifaddr_count = roll_from(dice, 2, 5);
    for (int i = 0; i < puppet->ifaddr_count; i++) {
        struct rw_ifaddr ifaddr = make_ifaddr(puppet, i);
        check(rw_ifaddrs_add(&host.ifaddrs, &ifaddr));
        host.control = i == 0 ? ifaddr.address : host.control;
    }
    struct rw_codec codec = rw_message_writer(&message, RW_PROOF_FACTS);
    rw_code_facts(&codec, &host);
    rw_ifaddrs_free(&host.ifaddrs);
    rw_buffer_truncate(&puppet->unsent, 0);
    post(puppet, &message);
}

static void give_routes(struct puppet *puppet, struct rw_codec *question, struct rw_buffer *answer)
{
    struct rw_anchors_message anchors = {0};
    struct rw_route routes[RW_MAX_ANCHORS];
    rw_code_anchors(question, &anchors);
    for (int a = 0; a < anchors.count; a++) {
        int ifaddr = anchors.addresses[a].bytes[1] + 1 + roll(puppet->dice, 6);
        routes[a].ifaddr = ifaddr % (puppet->ifaddr_count + 1) - 1;
        routes[a].is_specific = roll(puppet->dice, 4) == 0;
    }
    struct rw_codec codec = rw_message_writer(answer, RW_PROOF_ROUTES);
    rw_code_routes(&codec, &(struct rw_host){.routes = routes, .probe_port = 40000}, anchors.count);
}

/* One report for each path, unless the dice say to keep silent or to name another. */
static void report_probes(struct puppet *puppet, struct rw_codec *question)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer message = {0};
    struct rw_target target = {0};
    for (int reported = -1; question->input.length > 0 && !question->failed;) {
        rw_code_target(question, &target, RW_MAX_IFADDRS);
        int fault = target.path == reported ? RW_FAULTS : roll(puppet->dice, RW_FAULTS + 1);
        reported = target.path;
        if (fault == RW_FAULTS)
            continue;
        struct rw_report report = {
            .path = target.path,
            .failure = {.fault = (enum rw_fault)fault, .to = target.peer, .detail = ECONNREFUSED},
            .detour = {.to = target.peer,
                       .ifaddr = roll(puppet->dice, puppet->ifaddr_count + 1) - 1}};
        report.path += roll(puppet->dice, 8) == 7 ? roll(puppet->dice, 4) : 0;
        struct rw_codec codec = rw_message_writer(&message, RW_PROOF_REPORT);
        rw_code_report(&codec, &report, 0, 0);
        post(puppet, &message);
    }
}

void puppet_receive(struct puppet *puppet, struct rw_span question)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer answer = {0};
    struct rw_codec input = rw_reader(question);
    enum rw_proof_message kind = rw_read_kind(&input, RW_PROOF_MESSAGES);
    if (kind == RW_PROOF_ANCHORS) {
        give_routes(puppet, &input, &answer);
    } else if (kind == RW_PROOF_PROBE) {
        report_probes(puppet, &input);
    } else if (kind == RW_PROOF_PING) {
        rw_message_writer(&answer, RW_PROOF_PONG);
    } else if (kind == RW_PROOF_CANCEL) {
        rw_message_writer(&answer, RW_PROOF_CANCELLED);
    } else if (kind == RW_PROOF_MEASURE) {
        struct rw_codec codec = rw_message_writer(&answer, RW_PROOF_MEASURED);
        rw_code_reading(&codec, &(struct rw_reading){.rate = 1 << roll(puppet->dice, 31)});
    } else if (kind == RW_PROOF_DECISION) {
        rw_code_decision(&input, &(struct rw_decision){0}, RW_MAX_IFADDRS);
    }
    check(!input.failed);
    if (answer.length > 0)
        post(puppet, &answer);
}

struct rw_proof_leader *puppets_prove(int host_count)
{
    enum { MOST = 8 };
    RW_AUTO(rw_buffer_free) struct rw_buffer message = {0};
    struct dice none = {0};
    struct puppet puppets[MOST];
    struct rw_proof_leader *leader = rw_proof_leader_new(host_count, 1, true, 0);
    check(leader && host_count <= MOST);
    for (int host = 0; host < host_count; host++) {
        puppets[host] = (struct puppet){.dice = &none, .number = host};
        puppet_introduce(&puppets[host]);
    }
    for (rw_time now = 0; rw_proof_result(leader) == RW_UNDECIDED; now += RW_MS) {
        for (int host = 0; host < host_count; host++)
            while (puppet_next(&puppets[host], &message))
                check(rw_proof_leader_receive(leader, host, rw_buffer_span(&message), now));
        for (struct rw_proof_action a;
             (a = rw_proof_leader_step(leader, now)).kind == RW_PROOF_SEND;)
            puppet_receive(&puppets[a.host], a.message);
    }
    for (int host = 0; host < host_count; host++)
        rw_buffer_free(&puppets[host].unsent);
    return leader;
}
