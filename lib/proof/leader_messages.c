/* The leader's edge: it writes each phase's messages, and takes down what the hosts answer. */
#include "proof/leader_state.h"

#include "base/string_list.h"
#include "fabric/explain.h"
#include "proof/explain.h"

static void count_clear(struct rw_proof_leader *leader, int p, rw_time now)
{
    struct rw_path *path = &leader->survey.paths[p];
    if (--leader->paths[p].unconfirmed == 0 && path->state == RW_PENDING) {
        path->state = RW_PASSED;
        path->passed_at = now - leader->began[PROBING];
    }
}

/* Writing. Hosts come in order, and what their messages share is made for the first. */

static struct rw_target target_for(const struct rw_survey *survey, int p, int host, int peer)
{
    const struct rw_path *path = &survey->paths[p];
    return (struct rw_target){p, peer, rw_path_ifaddr(survey, path, peer)->address,
                              survey->hosts[peer].probe_port, path->at[host]};
}

static void write_anchors(struct rw_proof_leader *leader, int host, struct rw_codec *codec)
{
    struct rw_anchors_message *anchors = &leader->outbox.anchors;
    for (; anchors->count < leader->survey.anchor_count; anchors->count++)
        anchors->addresses[anchors->count] =
            rw_anchor_ifaddr(&leader->survey, anchors->count)->address;
    anchors->host = host;
    rw_code_anchors(codec, anchors);
}

/* Each host is the target of O(log N) others, so it is looked up and written out only once. The
 * addresses of an open path are of one family, which gives every host's entry the same length. */
static void list_far_ends(const struct rw_survey *survey, int path, struct rw_buffer *list)
{
    struct rw_codec codec = rw_writer(list);
    for (int h = 0; h < survey->host_count; h++) {
        struct rw_target target = target_for(survey, path, h, h);
        rw_code_far_end(&codec, &target);
    }
}

static void write_probes(struct rw_proof_leader *leader, int host, struct rw_codec *codec,
                         rw_time now)
{
    const struct rw_survey *survey = &leader->survey;
    int peers[RW_MAX_PEERS], peer_count = rw_survey_peers(survey, host, peers);
    leader->hosts[host].first_peer = peer_count > 0 ? peers[0] : -1;
    for (int p = 0; p < survey->path_count; p++) {
        struct rw_buffer *far_ends = &leader->outbox.far_ends[p];
        if (leader->paths[p].closed)
            continue;
        if (host == 0)
            list_far_ends(survey, p, far_ends);
        if (peer_count == 0)
            count_clear(leader, p, now);
        codec->output->failed |= far_ends->failed;
        size_t length = far_ends->length / (size_t)survey->host_count;
        for (int i = 0; i < peer_count && !far_ends->failed; i++) {
            rw_buffer_add(codec->output, far_ends->data + length * (size_t)peers[i], length);
            rw_code_int(codec, &survey->paths[p].at[host], 0, 0);
        }
    }
}

static bool has_turn(const struct rw_proof_leader *leader, int host)
{
    int turns = leader->turn_count;
    int own = host == leader->survey.host_count - 1 ? turns - 1 : host % RW_MIN(turns, 2);
    return leader->hosts[host].first_peer >= 0 && leader->turn % turns == own;
}

static void write_measure(struct rw_proof_leader *leader, int host, struct rw_codec *codec)
{
    int p = leader->measured_path;
    enum rw_measure what = !leader->thorough          ? RW_MEASURE_BRIEF
                           : leader->paths[p].stalled ? RW_MEASURE_MTU
                                                      : RW_MEASURE_LONG;
    struct rw_target target = target_for(&leader->survey, p, host, leader->hosts[host].first_peer);
    rw_code_target(codec, &target, 0);
    rw_code_enum(codec, &what, RW_MEASURES);
}

static void warn_of_fabric(const struct rw_fabric_proof *fabric, struct rw_buffer *warnings)
{
    size_t before = warnings->length;
    if (fabric)
        rw_fabric_explain(fabric, warnings);
    if (warnings->length > before)
        rw_buffer_add(warnings, "", 1);
}

static void list_fabric_variables(const struct rw_fabric_proof *fabric, int host,
                                  struct rw_buffer *list)
{
    RW_AUTO(rw_env_free) struct rw_env env = {0};
    if (fabric)
        rw_fabric_write_variables(fabric, host, &env);
    for (size_t i = 0; i < env.count; i++)
        rw_packed_add(list, "%s", env.entries[i]);
    list->failed |= env.failed;
}

static void write_decision(struct rw_proof_leader *leader, int host, struct rw_codec *codec)
{
    const struct rw_choice *proven = leader->choice.main ? &leader->choice : NULL;
    struct outbox *outbox = &leader->outbox;
    if (host == 0) {
        rw_time took = leader->began[TRYING_RDMA] - leader->began[GATHERING];
        rw_explain_choice(&leader->survey, proven, took, &outbox->summary);
        rw_explain_warnings(&leader->survey, proven, &outbox->warnings);
        warn_of_fabric(leader->survey.fabric, &outbox->warnings);
    }
    RW_AUTO(rw_buffer_free) struct rw_buffer variables = {0};
    list_fabric_variables(leader->survey.fabric, host, &variables);
    codec->output->failed |= variables.failed;
    struct rw_decision decision = {leader->survey.one_machine,
                                   rw_assign(&leader->survey, &leader->choice, host),
                                   rw_buffer_text(&outbox->summary),
                                   rw_buffer_span(&outbox->warnings), rw_buffer_span(&variables)};
    rw_code_decision(codec, &decision, 0);
}

#define NOTHING RW_PROOF_MESSAGES

static const struct {
    enum rw_proof_message question, answer;
} exchanges[PHASES] = {
    [GATHERING] = {NOTHING, RW_PROOF_FACTS},
    [ROUTING] = {RW_PROOF_ANCHORS, RW_PROOF_ROUTES},
    [PROBING] = {RW_PROOF_PROBE, NOTHING},
    [PINGING] = {RW_PROOF_PING, RW_PROOF_PONG},
    [GRACE] = {NOTHING, NOTHING},
    [CANCELLING] = {RW_PROOF_CANCEL, RW_PROOF_CANCELLED},
    [MEASURING] = {RW_PROOF_MEASURE, RW_PROOF_MEASURED},
    [TRYING_RDMA] = {RW_PROOF_FABRIC, NOTHING},
    [ANNOUNCING] = {RW_PROOF_DECISION, NOTHING},
};

static int write_for_fabric(struct rw_proof_leader *leader, rw_time now)
{
    struct rw_fabric_action next = rw_fabric_leader_step(leader->fabric, now);
    leader->fabric_deadline = next.kind == RW_FABRIC_WAIT ? next.deadline : now;
    if (next.kind != RW_FABRIC_TELL)
        return -1;
    rw_message_writer(&leader->outbox.message, RW_PROOF_FABRIC);
    rw_buffer_add(&leader->outbox.message, next.message.start, next.message.length);
    return next.host;
}

int rw_outbox_write_next(struct rw_proof_leader *leader, rw_time now)
{
    if (leader->phase == TRYING_RDMA)
        return write_for_fabric(leader, now);
    enum rw_proof_message kind = exchanges[leader->phase].question;
    int host = leader->outbox.next_host, count = leader->survey.host_count;
    while (host < count && kind == RW_PROOF_MEASURE && !has_turn(leader, host))
        host++;
    leader->outbox.next_host = RW_MIN(host + 1, count);
    if (host == count || kind == NOTHING)
        return -1;
    struct rw_codec codec = rw_message_writer(&leader->outbox.message, kind);
    if (kind == RW_PROOF_ANCHORS)
        write_anchors(leader, host, &codec);
    else if (kind == RW_PROOF_PROBE)
        write_probes(leader, host, &codec, now);
    else if (kind == RW_PROOF_MEASURE)
        write_measure(leader, host, &codec);
    else if (kind == RW_PROOF_DECISION)
        write_decision(leader, host, &codec);
    leader->hosts[host].awaited = exchanges[leader->phase].answer != NOTHING;
    leader->awaited_count += leader->hosts[host].awaited;
    return host;
}

/* Reading */

static bool read_report(struct rw_proof_leader *leader, int host, struct rw_codec *codec,
                        rw_time now)
{
    struct rw_survey *survey = &leader->survey;
    struct rw_report report = {.failure.from = host, .detour.from = host};
    rw_code_report(codec, &report, survey->host_count, survey->hosts[host].ifaddrs.count);
    if (codec->failed || leader->phase < PROBING || report.path >= survey->path_count)
        return false;
    struct rw_path *path = &survey->paths[report.path];
    if (leader->paths[report.path].closed || leader->phase > CANCELLING)
        return true;
    if (report.detour.ifaddr >= 0 && (path->detour.ifaddr < 0 || host < path->detour.from))
        path->detour = report.detour;
    if (report.failure.fault == RW_FAULT_NONE) {
        count_clear(leader, report.path, now);
        return true;
    }
    rw_path_fail(path, report.failure);
    leader->paths[report.path].stalled |= report.failure.fault == RW_FAULT_STALLED;
    if (path->records)
        path->records[host].failures++;
    return true;
}

static bool read_answer(struct rw_proof_leader *leader, int h, struct rw_codec *codec)
{
    struct rw_host *host = &leader->survey.hosts[h];
    if (leader->phase == GATHERING) {
        /* The host's strings point into the message, so it keeps a copy. */
        rw_buffer_add(&host->strings, codec->input.start, codec->input.length);
        *codec = rw_reader(rw_buffer_span(&host->strings));
        rw_code_facts(codec, host);
    } else if (leader->phase == ROUTING) {
        rw_code_routes(codec, host, leader->survey.anchor_count);
    } else if (leader->phase == MEASURING) {
        struct rw_record *records = leader->survey.paths[leader->measured_path].records;
        struct rw_reading reading = {0};
        rw_code_reading(codec, &reading);
        leader->hosts[h].best_rate = RW_MAX(leader->hosts[h].best_rate, reading.rate);
        if (records)
            rw_reading_improve(&records[h].best, &reading);
    }
    return !codec->failed;
}

bool rw_proof_leader_receive(struct rw_proof_leader *leader, int host, struct rw_span message,
                             rw_time now)
{
    struct rw_codec codec = rw_reader(message);
    enum rw_proof_message kind = rw_read_kind(&codec, RW_PROOF_MESSAGES);
    if (leader->phase >= ANNOUNCING)
        return true;
    if (kind == RW_PROOF_REPORT)
        return read_report(leader, host, &codec, now);
    if (kind == RW_PROOF_FABRIC && leader->fabric) {
        rw_fabric_leader_receive(leader->fabric, host, codec.input);
        return true;
    }
    if (codec.failed || !leader->hosts[host].awaited || kind != exchanges[leader->phase].answer ||
        !read_answer(leader, host, &codec))
        return false;
    leader->hosts[host].awaited = false;
    leader->awaited_count--;
    return true;
}
