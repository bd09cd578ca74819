/* The rank that the fork server is to be like, as foreseen before the hosts have met. */
#include "workers/workers.h"

#include <stdlib.h>
#include <string.h>

#include "common/say.h"
#include "workers/program.h"

static void keep_alike(struct rw_env *env, const struct rw_env *other)
{
    for (size_t i = env->count; i-- > 0;) {
        const char *entry = env->entries[i];
        RW_SCOPED char *name = must(strndup(entry, strcspn(entry, "=")));
        const char *value = rw_env_get(other, name);
        if (!value || strcmp(value, rw_env_get(env, name)) != 0)
            rw_env_unset(env, name);
    }
}

/* The ranks' variables as far as they are alike and can be foreseen. The server checks that the
 * import has read no other. */
static void foresee_variables(const struct job *job, const rw_plan *plan,
                              const struct assignment *assignment, struct rw_env *empty)
{
    RW_AUTO(rw_env_free) struct rw_env shared = {0};
    workers_share_variables(job, &(struct rw_env){0}, &shared);
    for (size_t i = 0; i < plan->count; i++) {
        RW_AUTO(rw_env_free) struct rw_env own = {0};
        rw_env_copy(&own, &shared);
        rw_rank_export(&plan->ranks[i], &own);
        job_export(job, assignment, &plan->ranks[i], (struct rank_start){.master_addr = ""}, &own);
        if (i == 0)
            rw_env_copy(empty, &own);
        else
            keep_alike(empty, &own);
    }
    rw_env_unset(empty, "MASTER_ADDR");
    rw_env_unset(empty, "MASTER_PORT");
    if (job->config.rendezvous.max_hosts == 1)
        return;
    rw_env_unset(empty, "RANK");
    rw_env_unset(empty, "ROLE_RANK");
    rw_env_unset(empty, "GROUP_RANK");
}

void workers_preload(struct preload *preload, const struct job *job)
{
    if (!job->config.preload || job->dry_run || *job->info.problem)
        return;
    int ranks = job->info.ranks, hosts = job->config.rendezvous.max_hosts;
    int world = (int)RW_MIN((int64_t)ranks * hosts, INT_MAX);
    const struct assignment likely = {.node_count = hosts, .world_size = world, .role_size = world};
    rw_plan *plan = rw_plan_host(job->placement.machine, job->placement.request, 0, 0, ranks, world,
                                 &(rw_error){""});
    if (!plan) {
        say("warning: --preload has no effect, as the ranks cannot be placed before the hosts "
            "meet");
        return;
    }
    RW_AUTO(rw_env_free) struct rw_env env = {0};
    foresee_variables(job, plan, &likely, &env);
    /* The last rank's are the longest, and leave room for any other's. */
    char **arguments = program_arguments(&job->program, &job->config, ranks - 1);
    preload_open(
        preload, job,
        &(struct worker_spec){job->program.path, arguments, env.entries, .rank = &plan->ranks[0]});
    program_free_arguments(arguments);
    rw_plan_free(plan);
}
