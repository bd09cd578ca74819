#include "status/census.h"

#include <stdlib.h>
#include <sys/wait.h>

#include "say.h"
#include "status/json.h"
#include "status/stall.h"

/* More would not fit in one message. */
#define MOST_CLIENTS 16384

/* Below this a process that is not on a processor at the moment counts as sleeping. */
#define BUSY_PERCENT 10

static struct vitals *sample(const struct crew *crew, bool with_sockets)
{
    struct vitals *ranks = must(calloc((size_t)crew->count, sizeof *ranks));
    for (int i = 0; i < crew->count; i++)
        ranks[i] = (struct vitals){.worker = crew->workers[i].exited ? 0 : crew->workers[i].pid,
                                   .sockets = with_sockets ? must(json_array()) : NULL};
    vitals_read(ranks, crew->count);
    return ranks;
}

void census_begin(struct census *census, const struct round *round, bool with_stacks)
{
    const struct crew *crew = &round->crew;
    *census = (struct census){round,
                              rw_now(),
                              with_stacks,
                              sample(crew, false),
                              must(calloc((size_t)crew->count, sizeof *census->spies)),
                              NULL};
    char spy[PATH_MAX];
    if (with_stacks && !program_find_tool(&round->job->program, "py-spy", &round->job->env, spy))
        census->no_spy = "py-spy is not installed there: pip install py-spy";
    for (int i = 0; with_stacks && !census->no_spy && i < crew->count; i++)
        if (census->before[i].python)
            spy_start(&census->spies[i], spy, census->before[i].python);
}

/* Ranks */

static const char *state_of(const struct vitals *now, int cpu_percent)
{
    if (!now->state)
        return "exited";
    if (now->state == 'T' || now->state == 't')
        return "stopped";
    if (now->state == 'D')
        return "blocked on disk";
    return now->state == 'R' || cpu_percent >= BUSY_PERCENT ? "running" : "sleeping";
}

static json_t *exit_status_of(const struct worker *worker)
{
    if (!worker->exited)
        return json_null();
    return json_integer(WIFEXITED(worker->status) ? WEXITSTATUS(worker->status)
                                                  : EXIT_SIGNAL_BASE + WTERMSIG(worker->status));
}

static json_t *quiet_time_of(const struct output *output, int local_rank)
{
    rw_time last = output_written_at(output, local_rank);
    return last ? json_integer((rw_now() - last) / RW_SECOND) : json_null();
}

static json_t *describe_rank(struct census *census, int i, const struct vitals *now)
{
    const struct round *round = census->round;
    const rw_rank *planned = &round->plan->ranks[i];
    rw_time used = RW_MAX(now->cpu - census->before[i].cpu, 0);
    int cpu_percent = (int)(100 * used / RW_MAX(rw_now() - census->began, 1));
    json_t *rank = must(
        json_pack("{si so si si si ss ss? ss? ss so si so so}", "rank", planned->rank, "host",
                  json_name(round->job->host_name), "node", round->seat.node_rank, "local_rank", i,
                  "pid", round->crew.workers[i].pid, "device", planned->device, "cpus",
                  rw_rank_text(planned, "cpus"), "bound", rw_rank_text(planned, "bound"), "state",
                  state_of(now, cpu_percent), "exit_status",
                  exit_status_of(&round->crew.workers[i]), "cpu_percent", cpu_percent,
                  "quiet_seconds", quiet_time_of(&round->output, i), "sockets", now->sockets));
    if (census->with_stacks && !census->spies[i].started)
        json_object_set_new(
            rank, "stack_error",
            json_string(census->no_spy ? census->no_spy : "it has no Python process"));
    spy_finish(&census->spies[i], rank);
    return rank;
}

/* The store */

static void add_client(void *clients, const struct rw_client_view *client)
{
    const struct rw_activity *activity = client->activity;
    if (json_array_size(clients) > MOST_CLIENTS)
        return;
    rw_time now = rw_now();
    json_array_append_new(
        clients,
        json_pack("{so so sb sf sf}", "socket",
                  json_sprintf("%s:%d", rw_address_name(&client->address).text, client->port),
                  "key", json_name(activity->key), "in_barrier", activity->in_barrier, "joined",
                  activity->joined_at && stall_may_wait_outside(activity->key)
                      ? rw_seconds(now - activity->joined_at)
                      : -1.0,
                  "waited", client->waiting ? rw_seconds(now - activity->waiting_since) : -1.0));
}

static json_t *describe_store(struct rw_server *store)
{
    json_auto_t *clients = must(json_array());
    size_t joined = rw_server_visit(store, add_client, clients);
    if (json_array_size(clients) > MOST_CLIENTS)
        return json_null();
    return json_pack("{sI sO}", "joined", (json_int_t)joined, "clients", clients);
}

json_t *census_finish(struct census *census, struct rw_server *store)
{
    const struct crew *crew = &census->round->crew;
    rw_time elapsed = rw_now() - census->began;
    bool spying = false;
    for (int i = 0; i < crew->count; i++)
        spying |= spy_is_busy(&census->spies[i]);
    if (elapsed < CENSUS_SAMPLE || (spying && elapsed < CENSUS_STACK_PATIENCE))
        return NULL;

    struct vitals *now = sample(crew, true);
    json_t *ranks = must(json_array());
    for (int i = 0; i < crew->count; i++)
        json_array_append_new(ranks, describe_rank(census, i, &now[i]));
    free(now);
    census_abandon(census);
    return must(
        json_pack("{so so}", "ranks", ranks, "store", store ? describe_store(store) : json_null()));
}

void census_abandon(struct census *census)
{
    for (int i = 0; census->round && i < census->round->crew.count; i++)
        spy_finish(&census->spies[i], NULL);
    free(census->before);
    free(census->spies);
    *census = (struct census){0};
}
