#include "workers/workers.h"

#include <stdlib.h>

#include "common/say.h"
#include "env/rdma.h"
#include "launcher/launcher.h"
#include "link/secret.h"
#include "progress/report.h"
#include "system/temporary.h"
#include "workers/hook.h"
#include "workers/program.h"

#define CAUSE_TIMEOUT RW_SECOND

bool workers_open(struct workers *workers, const struct job *job,
                  const struct assignment *assignment, rw_error *error)
{
    *workers = (struct workers){.job = job, .assignment = *assignment};
    workers->plan =
        job->config.engine
            ? engine_plan(job, assignment, error)
            : rw_plan_host(job->placement.machine, job->placement.request, assignment->node_rank,
                           assignment->first_rank, job->info.ranks, assignment->world_size, error);
    rw_error why;
    if (workers->plan &&
        !logs_prepare_attempt(&job->logs, assignment->restarts, job->info.ranks, &why))
        say("warning: %s", why.text);
    return workers->plan != NULL;
}

/* Starting */

/* Completes a rank's environment, and gives its arguments. */
static char **prepare_rank(struct workers *workers, int local_rank, const struct master *master,
                           struct rw_env *env)
{
    const struct job *job = workers->job;
    rw_rank *rank = &workers->plan->ranks[local_rank];
    struct log_path error_file = output_path(&workers->output, local_rank, LOG_ERROR_FILE);
    rw_ucx_keep_proven(&rank->env, env);
    rw_rank_export(rank, env);
    job_export(job, &workers->assignment, rank,
               (struct rank_start){master->address.text, master->port, error_file.text}, env);
    rw_mark_launchers(env);
    return program_arguments(&job->program, &job->config, local_rank);
}

static void make_specs(struct workers *workers, const struct rw_env *shared,
                       const struct master *master)
{
    const struct job *job = workers->job;
    int count = job->info.ranks;
    workers->specs = must(rw_zeroed((size_t)count, sizeof *workers->specs));
    workers->envs = must(rw_zeroed((size_t)count, sizeof *workers->envs));
    for (int i = 0; i < count; i++) {
        struct rw_env *env = &workers->envs[i];
        rw_env_copy(env, shared);
        char **arguments = job->config.engine ? engine_prepare(workers, master, env)
                                              : prepare_rank(workers, i, master, env);
        need_memory(!env->failed);
        workers->specs[i] =
            (struct worker_spec){job->program.path, arguments, env->entries,
                                 workers->output.ranks[i].fds, &workers->plan->ranks[i]};
    }
}

static void free_specs(struct workers *workers)
{
    for (int i = 0; workers->specs && i < workers->job->info.ranks; i++) {
        program_free_arguments(workers->specs[i].arguments);
        rw_env_free(&workers->envs[i]);
    }
    free(workers->specs);
    free(workers->envs);
    workers->specs = NULL;
    workers->envs = NULL;
}

void workers_share_variables(const struct job *job, const struct rw_env *network,
                             struct rw_env *empty)
{
    RW_AUTO(rw_env_free) struct rw_env ours = {0};
    rw_env_copy(&ours, network);
    if (!job->config.engine)
        rw_env_set(&ours, "RANKWIRE_LAUNCHER", "rankwire");
    if (*job->monitor_name)
        rw_env_set(&ours, MONITOR_VARIABLE, "%s", job->monitor_name);
    rw_env_copy(empty, &job->env);
    rw_env_export(empty, &ours);
    rw_env_unset(empty, RW_SECRET_VARIABLE); /* Scripts and trackers log their environment. */
}

static void note_start(struct workers *workers, bool started)
{
    workers->phase = started ? WORKERS_RUNNING : WORKERS_DONE;
    free_specs(workers);
    output_follow(&workers->output);
}

static bool start_group(struct workers *workers, rw_error *error)
{
    const struct job *job = workers->job;
    bool started =
        group_start(&workers->group, &job->config, workers->specs, job->info.ranks, error);
    note_start(workers, started);
    return started;
}

bool workers_start(struct workers *workers, const struct rw_env *network,
                   const struct master *master, struct preload *preload, rw_error *error)
{
    const struct job *job = workers->job;
    rw_plan_unpin_if_unproven(workers->plan, network);
    output_open(&workers->output, job, &workers->assignment);
    RW_AUTO(rw_env_free) struct rw_env shared = {0};
    workers_share_variables(job, network, &shared);
    if (!job->placement.request->no_tuning)
        hook_install(workers->hook_folder, job, &shared);
    workers->oom_before = oom_count_now();
    workers->terminal = terminal_save();
    workers->started_at = rw_now();
    make_specs(workers, &shared, master);
    if (!*workers->hook_folder ||
        !preload_ask(preload, workers->specs, job->info.ranks, workers->hook_folder))
        return start_group(workers, error);
    workers->preload = preload;
    workers->phase = WORKERS_FORKING;
    return true;
}

/* Forking */

static void await_fork(struct workers *workers)
{
    const struct job *job = workers->job;
    struct reaper reaper;
    rw_error error;
    enum preload_answer answer = preload_answer(workers->preload, &reaper);
    if (answer == PRELOAD_FORKED) {
        group_adopt(&workers->group, &job->config, reaper, job->info.ranks);
        note_start(workers, true);
    } else if (answer == PRELOAD_REFUSED && !start_group(workers, &error)) {
        group_fail_to_start(&workers->group, errno);
        workers->phase = WORKERS_RUNNING;
    }
}

void workers_skip(struct workers *workers, int count)
{
    for (int rank = 0; rank < count; rank++)
        rw_buffer_add(&workers->ends, &(char){RANK_STOPPED}, 1);
    workers->outcome =
        (struct outcome){rw_buffer_span(&workers->ends), .first = {.local_rank = -1}};
    workers->outcome_at = rw_now();
    workers->phase = WORKERS_DONE;
}

/* Ending */

static rw_time cause_deadline(const struct workers *workers)
{
    return workers->group.workers[workers->group.first_failed].exited_at + CAUSE_TIMEOUT;
}

/* A rank that merely lost a peer is not the cause. The rank that is may still be on its way to
 * saying so, as from a `finally` that destroyed its process group, and SIGTERM would silence it. */
static enum workers_phase phase_after_failure(struct workers *workers)
{
    workers_find_outcome(workers);
    bool lost_a_peer = workers->outcome.first.lost_a_peer;
    bool others_run = workers->group.running > 0 || workers->assignment.node_count > 1;
    bool waits = lost_a_peer && others_run && rw_now() < cause_deadline(workers);
    return waits ? WORKERS_AWAITING_CAUSE : WORKERS_FAILING;
}

/* An engine that has lost a part of itself would wait for that part, so its workers are told too.
 * A wrapper, as a shell does, counts on a terminal to have given SIGINT to its whole group. */
void workers_stop(struct workers *workers, int signal, bool is_asked_by_user)
{
    const struct engine_line *engine = workers->job ? workers->job->config.engine : NULL;
    if (workers->phase == WORKERS_FORKING) {
        preload_cancel(workers->preload);
        workers->phase = WORKERS_CANCELLED;
    }
    if (workers->group.phase == GROUP_RUNNING && workers->phase == WORKERS_RUNNING)
        workers->is_stopped_by_user = is_asked_by_user;
    if (engine && (!is_asked_by_user || (engine->is_wrapped && signal == SIGINT)))
        workers->group.signals_ranks_first = false;
    group_stop(&workers->group, signal);
}

bool workers_advance(struct workers *workers)
{
    struct worker_group *group = &workers->group;
    enum workers_phase before = workers->phase;
    if (before == WORKERS_FAILING)
        workers_stop(workers, SIGTERM, false);
    if (before == WORKERS_DONE)
        output_close(&workers->output);
    if (before == WORKERS_NOT_STARTED || before == WORKERS_DONE)
        return false;
    if (before == WORKERS_FORKING)
        await_fork(workers);
    if (before == WORKERS_CANCELLED)
        workers_skip(workers, workers->job->info.ranks);
    if (before == WORKERS_FORKING || before == WORKERS_CANCELLED)
        return workers->phase != before;

    group_advance(group);
    if (workers->job->config.engine)
        engine_advance(workers);
    if (group->first_failed >= 0 && before != WORKERS_FAILING) {
        workers->phase = phase_after_failure(workers);
    } else if (group->phase == GROUP_FINISHING) {
        workers->phase = WORKERS_FINISHING;
    } else if (group->phase == GROUP_GONE) {
        terminal_restore(&workers->terminal);
        workers_find_outcome(workers);
        workers->phase = WORKERS_DONE;
    }
    return workers->phase != before;
}

int workers_fd(const struct workers *workers)
{
    return workers->phase == WORKERS_FORKING ? workers->preload->answer : group_fd(&workers->group);
}

rw_time workers_deadline(const struct workers *workers)
{
    if (workers->phase == WORKERS_FORKING)
        return preload_deadline(workers->preload);
    if (workers->phase == WORKERS_CANCELLED)
        return rw_now();
    return RW_MIN(RW_MIN(group_deadline(&workers->group), engine_deadline(workers)),
                  workers->phase == WORKERS_AWAITING_CAUSE ? cause_deadline(workers) : RW_NEVER);
}

void workers_free(struct workers *workers)
{
    if (workers->phase == WORKERS_FORKING)
        preload_cancel(workers->preload);
    free_specs(workers);
    group_free(&workers->group);
    engine_watch_free(&workers->watch);
    output_close(&workers->output);
    temporary_folder_remove(workers->hook_folder);
    rw_plan_free(workers->plan);
    rw_buffer_free(&workers->ends);
    rw_buffer_free(&workers->words);
    *workers = (struct workers){0};
}
