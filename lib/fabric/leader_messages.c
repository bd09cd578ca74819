/* The fabric leader's edge: it writes each phase's messages, and takes down the answers. */
#include "fabric/leader_state.h"

#include "base/string_list.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `end` is being declared
#define FOR_EACH_END(end, leader, host)                                            \
    for (const int *end = (leader)->wave.ends + (leader)->helpers[host].first_end, \
                   *past = end + (leader)->helpers[host].end_count;                \
         end < past; end++)
// NOLINTEND(bugprone-macro-parentheses)

/* Writing */

static void write_open(const struct rw_fabric_leader *leader, int host, struct rw_codec *codec)
{
    const struct wave_progress *wave = &leader->wave;
    const struct rw_inventory *inventory = &leader->fabric.hosts[host].inventory;
    rw_code_wave(codec,
                 &(struct rw_wave){leader->helpers[host].end_count, wave->timeout, wave->measures});
    FOR_EACH_END(end, leader, host) {
        int trial = wave->first_trial + *end / 2;
        int endpoint = rw_trial_at(wave->survey, trial)->ends[*end % 2];
        const int unique[] = {wave->survey->ignores_settings, wave->survey->wave_count, trial};
        struct rw_trial_start start = {
            (int)(rw_port_of(wave->survey, endpoint)->facts - inventory->ports),
            endpoint % RW_MAX_GIDS, rw_hash(leader->request.nonce, unique, sizeof unique)};
        rw_code_trial_start(codec, &start, inventory);
    }
}

static void write_question(struct rw_fabric_leader *leader, int host)
{
    static const enum rw_fabric_message questions[] = {
        [OPENING] = RW_FABRIC_OPEN, [CONNECTING] = RW_FABRIC_CONNECT, [SENDING] = RW_FABRIC_SEND};
    struct rw_codec codec = rw_message_writer(&leader->message, questions[leader->phase]);
    if (leader->phase == OPENING)
        write_open(leader, host, &codec);
    else if (leader->phase == CONNECTING)
        FOR_EACH_END(end, leader, host)
            rw_code_qp_address(&codec, &leader->wave.addresses[*end ^ 1]);
}

static bool takes_part(const struct rw_fabric_leader *leader, int host)
{
    const struct helper_progress *helper = &leader->helpers[host];
    return leader->phase == LISTING ? helper->exists : helper->end_count > 0;
}

int rw_fabric_write_next(struct rw_fabric_leader *leader)
{
    while (leader->next_host < leader->fabric.host_count) {
        int host = leader->next_host++;
        if (!takes_part(leader, host))
            continue;
        if (leader->phase != LISTING)
            write_question(leader, host);
        leader->helpers[host].is_awaited = true;
        leader->awaited_count++;
        return host;
    }
    return RW_NONE;
}

/* Reading */

/* NCCL_IB_HCA has no way to quote. */
static bool can_be_named(const struct rw_inventory *inventory)
{
    for (int p = 0; p < inventory->port_count; p++)
        if (!*inventory->ports[p].device || strpbrk(inventory->ports[p].device, ",:/ \t\r\n"))
            return false;
    return true;
}

static void read_inventory(struct rw_fabric_leader *leader, int h, struct rw_codec *codec)
{
    struct rw_fabric_host *host = &leader->fabric.hosts[h];
    struct rw_inventory *inventory = &host->inventory;
    rw_buffer_add(&host->strings, codec->input.start, codec->input.length);
    *codec = rw_reader(rw_buffer_span(&host->strings));
    rw_code_inventory(codec, inventory);
    if (codec->failed || inventory->readiness < RW_CANNOT_PIN)
        inventory->port_count = 0;
    if (!codec->failed && inventory->readiness == RW_UNCHECKED)
        rw_fabric_give_up(leader, h, inventory->why);
    else if (!can_be_named(inventory))
        rw_fabric_give_up(leader, h, "a device has a name that NCCL cannot be given");
}

static void read_rises(struct rw_fabric_leader *leader, int host, struct rw_codec *codec)
{
    enum { MOST = 4 * RW_MAX_PORTS };
    for (int i = 0; i < MOST && codec->input.length > 0 && !codec->failed; i++) {
        struct rw_counter_rise rise = {0};
        rw_code_counter_rise(codec, &rise, &leader->fabric.hosts[host].inventory);
        struct rw_port_errors errors = {host, rise.port, .by = rise.by};
        if (codec->failed)
            return;
        rw_copy_printable(errors.counter, sizeof errors.counter, rise.name);
        rw_buffer_add(&leader->fabric.rises, &errors, sizeof errors);
    }
}

static void read_answer(struct rw_fabric_leader *leader, int host, struct rw_codec *codec)
{
    if (leader->phase == LISTING) {
        read_inventory(leader, host, codec);
    } else if (leader->phase == OPENING) {
        FOR_EACH_END(end, leader, host)
            rw_code_qp_address(codec, &leader->wave.addresses[*end]);
    } else if (leader->phase == SENDING) {
        FOR_EACH_END(end, leader, host)
            rw_code_trial_result(codec, &leader->wave.results[*end]);
        if (leader->wave.measures)
            read_rises(leader, host, codec);
    }
}

void rw_fabric_leader_receive(struct rw_fabric_leader *leader, int host, struct rw_span message)
{
    static const enum rw_fabric_message answers[] = {[LISTING] = RW_FABRIC_INVENTORY,
                                                     [OPENING] = RW_FABRIC_OPENED,
                                                     [CONNECTING] = RW_FABRIC_CONNECTED,
                                                     [SENDING] = RW_FABRIC_RESULTS};
    struct rw_codec codec = rw_reader(message);
    enum rw_fabric_message kind = rw_read_kind(&codec, RW_FABRIC_MESSAGES);
    const char *why = "the probe's answer made no sense";
    if (leader->phase == FINISHED)
        return;
    if (kind == RW_FABRIC_UNABLE) {
        rw_code_string(&codec, &why);
    } else if (!codec.failed && leader->helpers[host].is_awaited &&
               kind == answers[leader->phase]) {
        leader->helpers[host].is_awaited = false;
        leader->awaited_count--;
        read_answer(leader, host, &codec);
        if (!codec.failed)
            return;
    }
    rw_fabric_give_up(leader, host, why);
}
