#include "cluster.h"

#include <signal.h>
#include <stdlib.h>

#include "proof/messages.h"
#include "unit.h"

#define TICK (100 * RW_MS)

int cluster_draw(struct cluster *cluster, int limit)
{
    return rand_r(&cluster->seed) / 7 % limit;
}

struct launcher *cluster_add(struct cluster *cluster, const struct rendezvous_config *config,
                             int node_rank, int ranks)
{
    static const char *const names[MOST_LAUNCHERS] = {"a", "h", "g", "f", "e", "d", "c", "b"};
    struct launcher *l = &cluster->launchers[cluster->count];
    l->job.config.rendezvous = *config;
    l->job.info = (struct host_info){.id = (uint64_t)cluster->count + 1,
                                     .host = names[cluster->count],
                                     .run_id = "job",
                                     .role = "default",
                                     .script = "train.py",
                                     .is_static = config->is_static,
                                     .min_hosts = config->min_hosts,
                                     .max_hosts = config->max_hosts,
                                     .node_rank = node_rank,
                                     .ranks = ranks,
                                     .replica_size = 1,
                                     .problem = ""};
    cluster->count++;
    return l;
}

static bool is_frozen(const struct cluster *cluster, const struct launcher *l)
{
    rw_time span = l->fault == FAULT_PAUSE             ? 2 * RW_SECOND
                   : l->fault == FAULT_FREEZE          ? 9 * RW_SECOND
                   : l->fault == FAULT_FREEZE_FOR_EVER ? RW_NEVER
                                                       : 0;
    return cluster->now >= l->fault_at && cluster->now - l->fault_at < span;
}

static bool is_in_outage(const struct cluster *cluster, const struct launcher *l)
{
    return l->fault == FAULT_OUTAGE && l != cluster->launchers && cluster->now >= l->fault_at &&
           cluster->now < l->fault_at + 12 * RW_SECOND;
}

/* Links */

static void put(struct pipe *pipe, struct rw_span message)
{
    struct rw_codec codec = rw_writer(&pipe->messages);
    if (!pipe->is_closed)
        rw_code_span(&codec, &message);
    pipe->is_closed |= message.length == 0;
}

static void close_pipe(struct pipe *pipe)
{
    put(pipe, (struct rw_span){"", 0});
}

/* Each message may have to wait for a later tick, and those behind it too. */
static bool take(struct cluster *cluster, const struct launcher *l, struct pipe *pipe,
                 struct rw_span *message)
{
    size_t left = pipe->messages.length - pipe->taken;
    if (left == 0 || is_in_outage(cluster, l) || cluster_draw(cluster, 5) == 0)
        return false;
    struct rw_codec codec = rw_reader((struct rw_span){pipe->messages.data + pipe->taken, left});
    rw_code_span(&codec, message);
    pipe->taken += left - codec.input.length;
    return true;
}

static void send_up(struct launcher *l, struct message message)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer bytes = {0};
    message_write(message, &bytes);
    put(&l->up, rw_buffer_span(&bytes));
}

/* The leader, as the store's server runs it */

static rw_time step_leader(struct cluster *cluster, struct rw_input input)
{
    RW_AUTO(rw_actions_free) struct rw_actions actions = {0};
    input.now = cluster->now;
    rw_time deadline = leader_step(cluster->leader, &input, &actions);
    for (struct rw_action action; rw_actions_next(&actions, &action);) {
        struct launcher *l = action.link;
        struct message message;
        assert_true(!l || l->tag);
        if (l && action.kind == RW_ACTION_CLOSE) {
            close_pipe(&l->down);
        } else if (l && !l->down.is_closed) {
            assert_true(message_read(action.message, &message));
            cluster->on_send(cluster, l, &message);
            put(&l->down, action.message);
        }
    }
    return deadline;
}

static void report_closed(struct cluster *cluster, struct launcher *l)
{
    close_pipe(&l->down);
    if (l->tag)
        step_leader(cluster, (struct rw_input){RW_INPUT_CLOSED, .tag = &l->tag});
    l->tag = NULL;
}

/* It is woken only by an input or at the deadline that it named, so that a missing one shows. */
static void run_leader(struct cluster *cluster)
{
    bool is_due = cluster->now >= cluster->leader_deadline;
    for (int i = 0, first = cluster_draw(cluster, cluster->count); i < cluster->count; i++) {
        struct launcher *l = &cluster->launchers[(first + i) % cluster->count];
        for (struct rw_span bytes; !l->down.is_closed && take(cluster, l, &l->up, &bytes);
             is_due = true) {
            if (bytes.length == 0)
                report_closed(cluster, l);
            else
                step_leader(cluster, (struct rw_input){RW_INPUT_MESSAGE, 0, l, &l->tag, RW_LOOPBACK,
                                                       RW_LOOPBACK, bytes});
        }
        is_due |= l->down.is_closed && l->tag;
        if (l->down.is_closed)
            report_closed(cluster, l);
    }
    if (is_due)
        cluster->leader_deadline = step_leader(cluster, (struct rw_input){.kind = RW_INPUT_TIME});
}

/* It goes with its process, and tells nobody. */
static void end_leader(struct cluster *cluster)
{
    for (int i = 0; i < cluster->count; i++)
        close_pipe(&cluster->launchers[i].down);
    for (int i = 0; i < cluster->count; i++)
        report_closed(cluster, &cluster->launchers[i]);
    leader_free(cluster->leader);
    cluster->leader = NULL;
}

/* An agent, as the main loop runs it */

/* All are on one machine, where the proof is a single exchange. test_proof.c has the rest. */
static void send_facts(struct launcher *l)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer proof = {0};
    struct rw_codec codec = rw_message_writer(&proof, RW_PROOF_FACTS);
    rw_code_facts(&codec, &(struct rw_host){.name = l->job.info.host, .backend = RW_GLOO});
    send_up(l, (struct message){MESSAGE_PROOF, l->agent.round, .proof = rw_buffer_span(&proof)});
}

static void stop_workers(struct cluster *cluster, struct launcher *l)
{
    rw_time stopped_by = cluster->now + cluster_draw(cluster, 15) * TICK;
    l->workers_were_stopped |= l->workers_end_at > stopped_by;
    l->workers_end_at = RW_MIN(l->workers_end_at, stopped_by);
}

static void start_workers(struct cluster *cluster, struct launcher *l)
{
    cluster->on_start(cluster, l);
    l->rounds_run++;
    l->workers_were_stopped = false;
    l->workers_end_at =
        cluster->now + (10 + cluster_draw(cluster, l->rounds_run > 1 ? 30 : 120)) * TICK;
    if (l->agent.round == cluster->long_round)
        l->workers_end_at += LONG_ROUND;
    if (l->agent.signal)
        stop_workers(cluster, l);
}

static void end_workers(const struct cluster *cluster, struct launcher *l)
{
    char ends[8];
    bool has_bug = cluster->buggy_node_ranks >> l->agent.assignment.node_rank & 1;
    bool fails = !l->workers_were_stopped && (l->failing_rounds-- > 0 || has_bug);
    memset(ends, l->workers_were_stopped ? RANK_STOPPED : RANK_FINISHED, sizeof ends);
    if (fails)
        ends[0] = RANK_FAILED;
    struct outcome outcome = {
        {ends, (size_t)l->job.info.ranks},
        .first = {fails ? 0 : -1, .exit_code = 7, .device = "cpu", .words = ""}};
    l->rounds_finished += !fails && !l->workers_were_stopped;
    l->workers_end_at = 0;
    agent_note_outcome(&l->agent, outcome);
    if (fails)
        send_up(l, (struct message){MESSAGE_FAILED, l->agent.round, .outcome = outcome});
    send_up(l, (struct message){MESSAGE_DONE, l->agent.round, .outcome = outcome});
}

static void act(struct cluster *cluster, struct launcher *l)
{
    for (size_t i = 0; i < l->agent.action_count; i++) {
        enum action_kind kind = l->agent.actions[i].kind;
        const struct message *message = &l->agent.actions[i].message;
        bool obeys = kind == ACTION_OBEY;
        if (kind == ACTION_SEND)
            send_up(l, *message);
        else if (obeys && message->kind == MESSAGE_ASSIGN)
            send_facts(l);
        else if (obeys && message->kind == MESSAGE_START)
            start_workers(cluster, l);
        else if (kind == ACTION_DIAL_AGAIN)
            l->history = message->history;
        else if (obeys && message->kind == MESSAGE_OTHER_JOB && !l->history.leader_id)
            agent_end(&l->agent, message->event);
        else if (kind == ACTION_SAY || kind == ACTION_SHOW_WAIT || kind == ACTION_END)
            cluster->on_event(cluster, l, &message->event);
        if (kind == ACTION_END) {
            l->ends++;
            event_describe(&message->event, &l->last_words);
        }
        if (kind == ACTION_STOP_WORKERS || kind == ACTION_END ||
            (obeys && message->kind == MESSAGE_STOP))
            stop_workers(cluster, l);
    }
    l->agent.action_count = 0;
    if (l->has_dialled && !agent_has_link(&l->agent))
        close_pipe(&l->up);
}

/* A launcher has one pair of pipes, so the leader must have done with the old link. */
static bool can_dial(const struct cluster *cluster, const struct launcher *l)
{
    if (!cluster->leader || !agent_may_connect(&l->agent) || agent_has_link(&l->agent))
        return false;
    return !l->has_dialled || (l->agent.awaits_return && !l->tag && cluster->now >= l->dials_at &&
                               !is_in_outage(cluster, l));
}

static void clear_pipe(struct pipe *pipe)
{
    rw_buffer_free(&pipe->messages);
    *pipe = (struct pipe){0};
}

static void dial(struct cluster *cluster, struct launcher *l)
{
    struct message join = {MESSAGE_JOIN, .info = l->job.info};
    join.info.history = l->history;
    clear_pipe(&l->up);
    clear_pipe(&l->down);
    l->has_dialled = true;
    l->dials_at = cluster->now + RW_SECOND;
    l->leader_id = cluster->launchers->job.info.id;
    l->agent.link = LINK_UNANSWERED;
    send_up(l, join);
}

static void connect_and_receive(struct cluster *cluster, struct launcher *l)
{
    if (can_dial(cluster, l))
        dial(cluster, l);
    for (struct rw_span bytes; agent_has_link(&l->agent) && take(cluster, l, &l->down, &bytes);) {
        if (bytes.length == 0)
            agent_lose_link(&l->agent, false);
        else
            agent_receive(&l->agent, bytes);
        act(cluster, l);
    }
}

static void run_agent(struct cluster *cluster, struct launcher *l)
{
    struct agent *agent = &l->agent;
    connect_and_receive(cluster, l);
    if (l->workers_end_at && cluster->now >= l->workers_end_at)
        end_workers(cluster, l);
    if (l->fault == FAULT_SIGNAL && cluster->now >= l->fault_at)
        agent_take_signal(agent, SIGTERM);
    act(cluster, l);
    agent->now = cluster->now;
    if (cluster->now >= agent->next_beat)
        agent_beat(agent, (struct search){"", HINT_NONE});
    act(cluster, l);
    if (agent->phase == AGENT_ENDED && !(agent->serves && agent_has_link(agent)))
        l->life = EXITED;
}

/* As a new process, which remembers nothing. */
static void bring_back(struct cluster *cluster, struct launcher *l)
{
    agent_free(&l->agent);
    rw_buffer_free(&l->last_words);
    clear_pipe(&l->up);
    clear_pipe(&l->down);
    *l = (struct launcher){l->job, cluster->now + l->returns_after,
                           .returns_after = l->returns_after};
    l->job.info.id += MOST_LAUNCHERS;
    if (cluster->returns++ < cluster->further_losses) {
        l->fault = FAULT_KILL;
        l->fault_at = l->starts_at + cluster_draw(cluster, 30) * TICK;
    }
    cluster->leader_deadline = 0;
    cluster->on_return(cluster);
}

static void run_launcher(struct cluster *cluster, struct launcher *l)
{
    bool serves = l == cluster->launchers, is_struck = cluster->now >= l->fault_at;
    if (l->life == NOT_STARTED && cluster->now >= l->starts_at) {
        l->life = l->fault == FAULT_ABSENT ? KILLED : ALIVE;
        agent_init(&l->agent, &l->job, cluster->now);
        l->agent.serves = serves;
        if (serves)
            cluster->leader = leader_new(&l->job, 0, cluster->now);
    }
    if (l->life == ALIVE && l->fault == FAULT_KILL && is_struck)
        l->life = KILLED;
    if (l->life == ALIVE && !is_frozen(cluster, l)) {
        run_agent(cluster, l);
        if (serves)
            run_leader(cluster);
    }
    bool is_cut = l->fault == FAULT_CUT && is_struck && l->has_dialled && !serves;
    if (l->life > ALIVE && !l->up.is_closed && is_in_outage(cluster, l))
        l->up.taken = l->up.messages.length;
    if (l->life > ALIVE || is_cut)
        close_pipe(&l->up);
    if (is_cut)
        close_pipe(&l->down);
    if (l->life > ALIVE && serves && cluster->leader)
        end_leader(cluster);
    if (serves && l->returns_after && (l->life == KILLED || (l->life == EXITED && l->agent.signal)))
        bring_back(cluster, l);
}

bool cluster_tick(struct cluster *cluster)
{
    bool goes_on = false;
    cluster->now += TICK;
    for (struct launcher *l = cluster->launchers; l < cluster->launchers + cluster->count; l++) {
        run_launcher(cluster, l);
        goes_on |=
            l->life <= ALIVE && !(l->fault == FAULT_FREEZE_FOR_EVER && is_frozen(cluster, l));
    }
    return goes_on;
}

void cluster_free(struct cluster *cluster)
{
    if (cluster->leader)
        end_leader(cluster);
    for (struct launcher *l = cluster->launchers; l < cluster->launchers + cluster->count; l++) {
        agent_free(&l->agent);
        rw_buffer_free(&l->up.messages);
        rw_buffer_free(&l->down.messages);
        rw_buffer_free(&l->last_words);
    }
}
