/*
 * The leader of exec and init(), without sockets or a clock. Each seed makes up a job whose ranks
 * come in any order, late or never, repeat themselves, freeze or die, among duplicates and ranks of
 * other jobs. Whatever happens:
 *
 * 1. There is one outcome. Either every rank starts, or all that were welcomed and still listen
 *    get the same refusal. Nobody is told twice.
 * 2. No rank is started twice, and no two get the same local rank on one node.
 * 3. No rank starts before all are ready, or while the leader still holds the port.
 * 4. No wait is without an end, or goes on for much over a minute without a notice.
 * 5. A job with no fault of its own starts, whatever other jobs' ranks do.
 * 6. No action names a link that has closed.
 */
#include "unit.h"

#include "join/leader.h"
#include "proof/messages.h"

enum { SEEDS = 3000, MOST_RANKS = 8, MOST_PROCESSES = MOST_RANKS + 3, MOST_QUEUED = 16 };
#define TIMEOUT (200 * RW_SECOND)
#define MINUTE (60 * RW_SECOND)

struct process {
    struct rw_rank_info info;
    void *tag;
    rw_time next_send, freezes_at, dies_at;
    enum rw_join_kind queue[MOST_QUEUED];
    int queued, sent;
    bool is_closed, was_welcomed, is_ready;
    int outcomes;
    struct rw_join_message outcome; /* whose pointers have expired */
    uint64_t refusal;               /* a hash of its text */
};

struct world {
    int number, size, count;
    uint64_t seed;
    bool has_fault, is_listening;
    rw_time now, deadline, last_notice;
    struct process all[MOST_PROCESSES]; /* the job's ranks, from the leader's own, then the rest */
    struct rw_join_leader *leader;
    struct rw_actions actions;
};

static int below(struct world *w, int bound)
{
    return (int)random_below(&w->seed, (uint32_t)bound);
}

/* Mostly soon, and now and then past the timeout. */
static rw_time some_time(struct world *w)
{
    static const int longest_ms[] = {1, 1, 20, 20, 20, 3000, 3000, 250000};
    return below(w, longest_ms[below(w, RW_COUNT(longest_ms))]) * RW_MS;
}

static void answer(struct world *w, struct process *p, enum rw_join_kind kind)
{
    if (p->sent == p->queued)
        p->next_send = w->now + below(w, 50) * RW_MS;
    for (int times = below(w, 8) == 0 ? 2 : 1; times > 0 && p->queued < MOST_QUEUED; times--)
        p->queue[p->queued++] = kind;
}

static void receive(struct world *w, struct process *p, struct rw_span bytes)
{
    struct rw_join_message message;
    require(w->number, rw_join_read(bytes, &message));
    p->was_welcomed |= message.kind == RW_JOIN_WELCOME;
    if (message.kind == RW_JOIN_GATHERED)
        answer(w, p, RW_JOIN_READY);
    if (message.kind == RW_JOIN_PROVE)
        p->queue[p->queued++] = RW_JOIN_PROOF;
    if (message.kind == RW_JOIN_PROOF)
        answer(w, p, RW_JOIN_AGREED);
    if (message.kind == RW_JOIN_NOTICE) {
        require(w->number, p == w->all && *message.text);
        w->last_notice = w->now;
    }
    if (message.kind == RW_JOIN_START || message.kind == RW_JOIN_REFUSE ||
        message.kind == RW_JOIN_OTHER_JOB) {
        require(w->number, p->outcomes++ == 0);
        require(w->number, message.kind != RW_JOIN_START || !w->is_listening);
        require(w->number, message.kind != RW_JOIN_REFUSE || *message.text);
        p->outcome = message;
        p->refusal = rw_hash(RW_HASH_SEED, message.text, strlen(message.text));
    }
    for (struct process *other = w->all; other < w->all + w->count; other++)
        require(w->number, message.kind != RW_JOIN_START || other->is_ready ||
                               !other->was_welcomed || other->is_closed);
}

static void step(struct world *w, struct rw_input event)
{
    event.now = w->now;
    rw_time deadline = rw_join_leader_step(w->leader, &event, &w->actions);
    w->deadline = event.kind == RW_INPUT_TIME ? deadline : w->now;
    for (struct rw_action action; rw_actions_next(&w->actions, &action);) {
        struct process *p = action.link;
        w->is_listening &= action.kind != RW_ACTION_STOP_LISTENING;
        if (action.kind != RW_ACTION_SEND && action.kind != RW_ACTION_CLOSE)
            continue;
        require(w->number, !p->is_closed);
        if (action.kind == RW_ACTION_SEND) {
            receive(w, p, action.message);
        } else {
            p->freezes_at = w->now;
            p->dies_at = RW_MIN(p->dies_at, w->now + below(w, 3) * RW_MS);
        }
    }
}

/* All provers tell of one machine, for which the proof has nothing to try. */
static void send_next(struct world *w, struct process *p)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer bytes = {0}, facts = {0};
    struct rw_join_message message = {p->queue[p->sent++], .info = p->info};
    if (message.kind == RW_JOIN_PROOF) {
        struct rw_codec codec = rw_message_writer(&facts, RW_PROOF_FACTS);
        rw_code_facts(&codec, &(struct rw_host){.name = "host"});
        message.proof = rw_buffer_span(&facts);
    }
    p->is_ready |= message.kind == RW_JOIN_READY;
    rw_join_write(message, &bytes);
    struct rw_input event = {RW_INPUT_MESSAGE, .link = p, .tag = &p->tag,
                             .bytes = rw_buffer_span(&bytes)};
    if (p != w->all)
        event.local = RW_LOOPBACK;
    step(w, event);
}

static void close_link(struct world *w, struct process *p)
{
    p->is_closed = true;
    if (p->tag)
        step(w, (struct rw_input){RW_INPUT_CLOSED, .tag = &p->tag});
}

static rw_time send_time(const struct world *w, const struct process *p)
{
    rw_time when = RW_MAX(p->next_send, w->now);
    return p->sent < p->queued && when < p->freezes_at ? when : RW_NEVER;
}

/* Goes on until the leader lets its own rank go, or that dies. What is due at the same moment
 * happens in any order, and so the leader's batches are of any length. */
static void play(struct world *w)
{
    send_next(w, w->all);
    for (int steps = 0; !w->all->is_closed; steps++) {
        struct process *next = NULL;
        rw_time soonest = RW_MAX(w->deadline, w->now);
        for (struct process *p = w->all; p < w->all + w->count; p++) {
            rw_time when = p->is_closed ? RW_NEVER : RW_MIN(send_time(w, p), p->dies_at);
            if (when < soonest || (when == soonest && when != RW_NEVER && below(w, 2))) {
                soonest = when;
                next = p;
            }
        }
        require(w->number, steps < 1000 && soonest <= TIMEOUT + 2 * MINUTE);
        require(w->number,
                w->all->outcomes > 0 || soonest - w->last_notice <= MINUTE + 10 * RW_SECOND);
        w->now = soonest;
        if (!next)
            step(w, (struct rw_input){.kind = RW_INPUT_TIME});
        else if (w->now >= next->dies_at)
            close_link(w, next);
        else
            send_next(w, next);
    }
}

static struct process *add_process(struct world *w, struct rw_rank_info info, rw_time comes_at)
{
    struct process *p = &w->all[w->count++];
    *p = (struct process){info, NULL, comes_at, RW_NEVER, RW_NEVER, {RW_JOIN_HELLO}, .queued = 1};
    return p;
}

static void add_ranks(struct world *w)
{
    int on_machine[3] = {0}, machines = 1 + below(w, 3);
    bool tells_local_ranks = below(w, 2);
    struct rw_rank_info info = {.key = (uint64_t)below(w, 2),
                                .world_size = w->size,
                                .local_size = RW_UNKNOWN,
                                .node = RW_UNKNOWN,
                                .host = "host",
                                .timeout = TIMEOUT,
                                .ranks_per_device = 1};
    for (int i = 0, first = below(w, w->size); i < w->size; i++) {
        info.rank = (first + i) % w->size;
        info.machine = (uint64_t)below(w, machines);
        info.settings = (uint64_t)below(w, 2);
        info.local_rank = tells_local_ranks ? on_machine[info.machine]++ : RW_UNKNOWN;
        w->has_fault |= add_process(w, info, i == 0 ? 0 : some_time(w))->next_send >= TIMEOUT;
    }
}

static void add_trouble(struct world *w)
{
    enum { DIES, FREEZES, CANNOT_RUN, DUPLICATE, OTHER_SIZE, OTHER_JOB, KINDS };
    struct process *victim = &w->all[below(w, w->size)];
    struct rw_rank_info copy = victim->info;
    int kind = below(w, KINDS);
    copy.world_size += kind == OTHER_SIZE;
    copy.key += kind == OTHER_JOB ? 7 : 0;
    if (kind == DIES)
        victim->dies_at = victim->next_send + some_time(w);
    else if (kind == FREEZES)
        victim->freezes_at = victim->next_send + some_time(w);
    else if (kind == CANNOT_RUN)
        victim->info.problem = "it has no program";
    else
        add_process(w, copy, some_time(w))->dies_at = below(w, 2) ? RW_NEVER : some_time(w);
    w->has_fault |= kind != OTHER_JOB && (kind != OTHER_SIZE || copy.key);
}

static void check_start(struct world *w)
{
    int started = 0;
    for (struct process *p = w->all; p < w->all + w->count; p++) {
        const struct rw_start *start = &p->outcome.start;
        require(w->number, !p->was_welcomed || p->outcome.kind != RW_JOIN_REFUSE);
        if (p->outcome.kind != RW_JOIN_START)
            continue;
        started++;
        require(w->number, p->info.key == w->all->info.key && p->info.world_size == w->size);
        require(w->number, !p->info.problem && start->run_id == w->all->outcome.start.run_id);
        require(w->number,
                start->local_rank < start->local_size && start->node < start->node_count);
        for (struct process *other = w->all; other < p; other++) {
            if (other->outcome.kind != RW_JOIN_START)
                continue;
            bool is_neighbour = other->outcome.start.node == start->node;
            require(w->number, other->info.rank != p->info.rank);
            require(w->number, is_neighbour == (other->info.machine == p->info.machine));
            require(w->number,
                    !is_neighbour || other->outcome.start.local_rank != start->local_rank);
        }
    }
    require(w->number, started == w->size);
}

static void check_refusal(struct world *w)
{
    require(w->number, w->has_fault);
    const struct process *told = NULL;
    for (struct process *p = w->all; p < w->all + w->count; p++) {
        require(w->number, p->outcome.kind != RW_JOIN_START);
        if (!p->was_welcomed || (p->is_closed && p->outcomes == 0))
            continue;
        told = told ? told : p;
        require(w->number, p->outcome.kind == RW_JOIN_REFUSE && p->refusal == told->refusal);
    }
}

/* Whether the job started. */
static bool play_seed(int number)
{
    struct world world = {number, .seed = (uint64_t)number, .is_listening = true}, *w = &world;
    w->size = 1 + below(w, MOST_RANKS);
    add_ranks(w);
    for (int count = below(w, MOST_PROCESSES - MOST_RANKS + 1); count > 0; count--)
        add_trouble(w);
    const struct rw_strings no_hosts = {0};
    w->leader = rw_join_leader_new(&w->all->info, &no_hosts, 1, w->seed, 0);
    play(w);
    bool has_started = w->all->outcome.kind == RW_JOIN_START;
    (has_started ? check_start : check_refusal)(w);
    for (struct process *p = w->all; p < w->all + w->count; p++)
        if (!p->is_closed)
            close_link(w, p);
    rw_join_leader_free(w->leader);
    rw_actions_free(&w->actions);
    return has_started;
}

TEST(the_invariants_hold_in_any_order_of_events)
{
    int started = 0;
    for (int seed = 0; seed < SEEDS; seed++)
        started += play_seed(seed);
    assert_in_range(started, SEEDS / 4, SEEDS * 3 / 4); /* Both outcomes are well tried. */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_invariants_hold_in_any_order_of_events),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
