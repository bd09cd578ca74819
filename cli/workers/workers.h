/*
 * This host's workers in one attempt: their plan, environment, output, processes and outcome.
 * It knows nothing of other hosts. What they must hear of comes out of workers_advance.
 */
#pragma once

#include "logs/output.h"
#include "system/terminal.h"
#include "workers/engine_watch.h"
#include "workers/exit_cause.h"
#include "workers/group.h"
#include "workers/preload.h"

enum workers_phase {
    WORKERS_NOT_STARTED,
    WORKERS_FORKING,   /* the fork server has been asked for them, and may still be importing */
    WORKERS_CANCELLED, /* they were stopped in that phase */
    WORKERS_RUNNING,
    WORKERS_AWAITING_CAUSE, /* one has failed, but only for the loss of a peer */
    WORKERS_FAILING,        /* one has failed, and the rest are being stopped */
    WORKERS_FINISHING,      /* all have succeeded, but processes that they started run on */
    WORKERS_DONE,           /* no process is left, or none will be started */
};

/* Zeroed, they are not started, and every function but workers_start accepts them. */
struct workers {
    enum workers_phase phase;
    const struct job *job;
    struct assignment assignment;
    rw_plan *plan;
    struct preload *preload;
    struct worker_spec *specs; /* with `envs`, until they have started */
    struct rw_env *envs;
    struct worker_group group; /* Signals go to this. */
    struct engine_watch watch;
    bool is_stopped_by_user; /* while it ran */
    struct output output;
    char hook_folder[PATH_MAX];
    struct oom_count oom_before;
    struct terminal terminal;
    rw_time started_at, outcome_at;
    struct outcome outcome;       /* as of the latest WORKERS_FAILING or WORKERS_DONE */
    struct rw_buffer ends, words; /* its text */
    struct log_path log;
};

/* Where the ranks find their store. */
struct master {
    struct rw_address_name address;
    int port;
};

/* What all of this host's workers have. */
void workers_share_variables(const struct job *job, const struct rw_env *network,
                             struct rw_env *empty);

/* Plans them, and makes their log folders. */
bool workers_open(struct workers *workers, const struct job *job,
                  const struct assignment *assignment, rw_error *error);

/* `network` holds the variables that the hosts agreed on. After a failure they are done. `preload`
 * may be NULL. */
bool workers_start(struct workers *workers, const struct rw_env *network,
                   const struct master *master, struct preload *preload, rw_error *error);

/* In place of a start: they are done, and count as stopped. */
void workers_skip(struct workers *workers, int count);

/* True if they have entered another phase. Tell whom it concerns, and then call again, until it is
 * false: only the next call acts on that phase, so the word of a failure goes before its effects.
 * Call it when workers_fd is readable, and at workers_deadline. */
bool workers_advance(struct workers *workers);
rw_time workers_deadline(const struct workers *workers);
int workers_fd(const struct workers *workers);

/* Sends the signal, and SIGKILL after the grace period. */
void workers_stop(struct workers *workers, int signal, bool is_asked_by_user);

/* Sets `outcome` as things stand. */
void workers_find_outcome(struct workers *workers);

/* Leaves them zeroed. */
void workers_free(struct workers *workers);

/* preload_model.c: starts the fork server, if the job asks for one. */
void workers_preload(struct preload *preload, const struct job *job);

/* engine.c: for a job of `serve`. */

/* Of the engine's own workers on this host. */
rw_plan *engine_plan(const struct job *job, const struct assignment *assignment, rw_error *error);

/* Completes its environment, and gives its arguments. */
char **engine_prepare(struct workers *workers, const struct master *master, struct rw_env *env);

/* Counts it as failed if it runs on without a process that it needs. */
void engine_advance(struct workers *workers);
rw_time engine_deadline(const struct workers *workers);

/* The process whose end came before the engine's own, and before any stop; or NULL. */
const struct lost_process *engine_first_loss(const struct workers *workers);
