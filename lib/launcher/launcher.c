#include "launcher/launcher.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

/* A list of the marks of the launchers that were there when rankwire started the rank. */
#define SEEN "RANKWIRE_LAUNCHERS_SEEN"

struct launcher {
    const char *name;
    const char *signs[2]; /* it is there if these are set, and its rank */
    const char *rank, *world_size, *local_rank, *local_size, *node;
    const char *job[2]; /* together these tell its jobs apart */

    /* Adds what takes more than reading a number. May be NULL. */
    bool (*finish)(const struct rw_env *env, struct rw_identity *identity, rw_error *error);

    /* Whether its variables are a later row's doing, as when srun imitates it. May be NULL. */
    bool (*yields)(const struct rw_env *env);
};

/* Its workers all inherit one mask, except under --virtual-local-rank, where each is local rank 0.
 */
static bool finish_torchrun(const struct rw_env *env, struct rw_identity *identity, rw_error *error)
{
    (void)env, (void)error;
    identity->devices = identity->local_rank == 0 ? RW_DEVICES_EITHER : RW_DEVICES_SHARED;
    return true;
}

/* Ray Train widens each worker's mask to the run's devices, but only on NVIDIA. */
static bool finish_ray_train(const struct rw_env *env, struct rw_identity *identity,
                             rw_error *error)
{
    (void)error;
    if (rw_env_nonempty(env, "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"))
        identity->devices = RW_DEVICES_SHARED;
    return true;
}

static bool finish_slurm(const struct rw_env *env, struct rw_identity *identity, rw_error *error)
{
    const char *counts = rw_env_nonempty(env, "SLURM_STEP_TASKS_PER_NODE");
    identity->devices = rw_slurm_ownership(env);
    identity->is_first_task = identity->local_rank == 0;
    if (!counts || identity->node == RW_UNKNOWN ||
        rw_slurm_tasks_on(counts, identity->node, &identity->local_size))
        return true;
    return rw_fail(error, "SLURM_STEP_TASKS_PER_NODE is '%s', which gives no count for node %d",
                   counts, identity->node);
}

/* Kubeflow numbers pods, so the pod's own process is alone on its host. */
static bool finish_pod(const struct rw_env *env, struct rw_identity *identity, rw_error *error)
{
    (void)env, (void)error;
    identity->node = identity->rank;
    identity->local_rank = 0;
    identity->local_size = 1;
    return true;
}

static bool finish_flux(const struct rw_env *env, struct rw_identity *identity, rw_error *error)
{
    (void)error;
    const char *nodes = rw_env_get(env, "FLUX_JOB_NNODES");
    if (nodes && strcmp(nodes, "1") == 0)
        identity->local_size = identity->world_size;
    return true;
}

/* Several of srun's plugins set these, but a step of one task cannot be a PMI job of more. And a
 * PMI job of one may be no more than what started a pod or a container that has numbers of its own.
 */
static bool pmi_yields(const struct rw_env *env)
{
    const char *tasks = rw_env_nonempty(env, "SLURM_STEP_NUM_TASKS");
    if (strcmp(rw_env_get(env, "PMI_SIZE"), "1") != 0)
        return tasks && strcmp(tasks, "1") != 0;
    return tasks || (rw_env_nonempty(env, "RANK") && rw_env_nonempty(env, "WORLD_SIZE"));
}

static bool is_slurms_pmix(const struct rw_env *env)
{
    return rw_env_nonempty(env, "SLURM_STEP_NUM_TASKS") && rw_slurm_serves_pmix(env);
}

#define COMM_WORLD(prefix)                                                                 \
    prefix "_COMM_WORLD_RANK", prefix "_COMM_WORLD_SIZE", prefix "_COMM_WORLD_LOCAL_RANK", \
        prefix "_COMM_WORLD_LOCAL_SIZE"
#define TORCH_RANKS "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"

/* Innermost first: no launcher clears the variables of the one that started it. */
/* clang-format off */
static const struct launcher launchers[] = {
    {"rankwire", {"RANKWIRE_LAUNCHER", "LOCAL_RANK"}, TORCH_RANKS, "GROUP_RANK",
     .job = {"TORCHELASTIC_RUN_ID"}, .finish = finish_torchrun},
    {"torchrun", {"TORCHELASTIC_RUN_ID", "LOCAL_RANK"}, TORCH_RANKS, "GROUP_RANK",
     .job = {"TORCHELASTIC_RUN_ID"}, .finish = finish_torchrun},
    {"ray", {"RAY_JOB_ID", "LOCAL_RANK"}, TORCH_RANKS, "NODE_RANK", .finish = finish_ray_train},
    /* DeepSpeed and others that speak torchrun's language, or a job script: see reconcile */
    {"torchrun", {"LOCAL_RANK"}, TORCH_RANKS, "GROUP_RANK", .finish = finish_torchrun},
    /* an actor, whose rank is the engine's to give; it outranks whatever started Ray */
    {"ray", {"RAY_JOB_ID"}, .rank = NULL},
    {"openmpi", {0}, COMM_WORLD("OMPI"), .job = {"PMIX_NAMESPACE"}},
    {"pals", {0}, "PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", "PALS_NODEID",
     .job = {"PALS_APID"}, .yields = rw_slurm_imitates_pals},
    /* MPICH, Intel MPI and MVAPICH. Slurm and Flux set PMI_RANK too, but not Hydra's local rank */
    {"hydra", {"MPI_LOCALRANKID"}, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID",
     .local_size = "MPI_LOCALNRANKS"},
    {"mvapich", {"MV2_COMM_WORLD_SIZE"}, COMM_WORLD("MV2"), .job = {"MPIRUN_ID"}},
    {"mvapich", {"MVP_COMM_WORLD_SIZE"}, COMM_WORLD("MVP"), .job = {"MPIRUN_ID"}},
    {"mvapich", {"MPIRUN_NPROCS"}, "MPIRUN_RANK", "MPIRUN_NPROCS", .job = {"MPIRUN_ID"}},
    {"hydra", {"MPI_LOCALRANKID"}, "PMI_ID", NULL, "MPI_LOCALRANKID",
     .local_size = "MPI_LOCALNRANKS"},
    {"jsrun", {0}, "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_RANK",
     "JSM_NAMESPACE_LOCAL_SIZE", .job = {"PMIX_NAMESPACE"}},
    {"flux", {0}, "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID", .job = {"FLUX_JOB_ID"},
     .finish = finish_flux},
    {"horovod", {"HOROVOD_SIZE"}, "HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK",
     .local_size = "HOROVOD_LOCAL_SIZE"},
    /* any launcher that speaks one of the two interfaces of MPI's start-up */
    {"pmi", {"PMI_SIZE"}, "PMI_RANK", "PMI_SIZE", "PMI_LOCAL_RANK", "PMI_LOCAL_SIZE",
     .job = {"PMI_JOBID"}, .yields = pmi_yields},
    {"pmix", {"PMIX_NAMESPACE"}, "PMIX_RANK", .job = {"PMIX_NAMESPACE"},
     .yields = is_slurms_pmix},
    /* a batch script has SLURM_PROCID too, but no step */
    {"slurm", {"SLURM_STEP_NUM_TASKS"}, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
     NULL, "SLURM_NODEID", .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"}, .finish = finish_slurm},
    {"kubeflow", {"KUBERNETES_SERVICE_HOST", "WORLD_SIZE"}, "RANK", "WORLD_SIZE",
     .finish = finish_pod},
    {"kubeflow", {"PET_NNODES"}, "PET_NODE_RANK", "PET_NNODES", .finish = finish_pod},
    /* all that PyTorch's env:// asks for */
    {"torchrun", {"WORLD_SIZE"}, TORCH_RANKS, .node = "GROUP_RANK"},
    {.name = "none"},
};
/* clang-format on */

static bool is_present(const struct launcher *launcher, const struct rw_env *env)
{
    for (size_t i = 0; i < RW_COUNT(launcher->signs); i++)
        if (launcher->signs[i] && !rw_env_nonempty(env, launcher->signs[i]))
            return false;
    return (!launcher->rank || rw_env_nonempty(env, launcher->rank)) &&
           !(launcher->yields && launcher->yields(env));
}

struct mark {
    char text[12];
};

static struct mark mark_of(const struct launcher *launcher, const struct rw_env *env)
{
    const char *variables[] = {launcher->signs[0], launcher->rank, launcher->world_size,
                               launcher->job[0], launcher->job[1]};
    uint64_t hash = rw_hash(RW_HASH_SEED, launcher->name, strlen(launcher->name));
    for (size_t i = 0; i < RW_COUNT(variables); i++) {
        const char *value = variables[i] ? rw_env_get(env, variables[i]) : NULL;
        if (value)
            hash = rw_hash(hash, value, strlen(value) + 1);
    }
    struct mark mark;
    snprintf(mark.text, sizeof mark.text, "%08" PRIx32 ",", (uint32_t)hash);
    return mark;
}

void rw_mark_launchers(struct rw_env *env)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer marks = {0};
    for (size_t i = 0; i < RW_COUNT(launchers); i++)
        if (is_present(&launchers[i], env))
            rw_buffer_printf(&marks, "%s", mark_of(&launchers[i], env).text);
    rw_env_set(env, SEEN, "%s", rw_buffer_text(&marks));
    env->failed |= marks.failed;
}

static bool was_seen(const struct launcher *launcher, const struct rw_env *env)
{
    const char *seen = rw_env_get(env, SEEN);
    return seen && strstr(seen, mark_of(launcher, env).text);
}

/* The table's order is only the usual one. Inside a rank of ours there is evidence. */
static const struct launcher *find_innermost(const struct rw_env *env)
{
    const struct launcher *usual = launchers;
    const char *seen = rw_env_get(env, SEEN);
    while (!is_present(usual, env))
        usual++;
    for (size_t i = 1; seen && i < RW_COUNT(launchers); i++)
        if (launchers[i].rank && is_present(&launchers[i], env) && !was_seen(&launchers[i], env))
            return &launchers[i];
    return usual;
}

static void name_job(const struct launcher *launcher, const struct rw_env *env,
                     struct rw_identity *identity)
{
    const char *job = launcher->job[0] ? rw_env_nonempty(env, launcher->job[0]) : NULL;
    const char *step = launcher->job[1] ? rw_env_nonempty(env, launcher->job[1]) : NULL;
    if (job)
        snprintf(identity->job, sizeof identity->job, "%s%s%s", job, step ? "." : "",
                 step ? step : "");
}

/* Below the ports that the kernel deals out, and below torchrun's and Kubernetes' own. */
int rw_job_port(const char *job, int attempt)
{
    enum { FIRST = 20000, COUNT = 9000, STRIDE = 2503 };
    uint64_t hash = rw_hash(RW_HASH_SEED, job, strlen(job));
    return FIRST + ((int)(hash % COUNT) + attempt * STRIDE) % COUNT;
}

static bool read_number(const struct rw_env *env, const char *variable, int lowest, int *number,
                        rw_error *error)
{
    const char *text = variable ? rw_env_nonempty(env, variable) : NULL;
    int64_t value = RW_UNKNOWN;
    bool is_elastic = text && strcmp(variable, "PET_NNODES") == 0 && strchr(text, ':');
    if (text && !is_elastic && !rw_parse_integer(text, lowest, RW_MAX_RANKS, &value))
        return rw_fail(error, "%s is '%s', but must be a whole number from %d to %d", variable,
                       text, lowest, RW_MAX_RANKS);
    *number = (int)value;
    return true;
}

static bool check_below(const struct rw_identity *identity, const char *what, int number, int size,
                        rw_error *error)
{
    return size == RW_UNKNOWN || number < size ||
           rw_fail(error,
                   "%s's variables make this %s %d of only %d; unset those left by another job",
                   identity->launcher, what, number, size);
}

/* Ray masks each actor to its own devices unless told not to. */
static bool ray_masks(const struct rw_env *env)
{
    for (size_t i = 0; i < env->count; i++) {
        const char *value = strchr(env->entries[i], '=') + 1;
        if (rw_starts_with(env->entries[i], "RAY_EXPERIMENTAL_NOSET_") && *value &&
            strcmp(value, "0") != 0)
            return false;
    }
    return true;
}

static bool speaks_torch(const struct launcher *launcher)
{
    return launcher->local_rank && strcmp(launcher->local_rank, "LOCAL_RANK") == 0;
}

static bool read_identity(const struct launcher *launcher, const struct rw_env *env,
                          struct rw_identity *identity, rw_error *error)
{
    *identity = (struct rw_identity){
        .launcher = launcher->name,
        .numbered = launcher->rank,
        .world_size = 1,
        .local_size = 1,
        .devices = RW_DEVICES_EITHER,
        .speaks_torch = speaks_torch(launcher),
        .joined = launcher == launchers && rw_env_get(env, SEEN),
        .nested = launcher != launchers && rw_env_get(env, SEEN),
    };
    name_job(launcher, env, identity);
    if (!identity->numbered) {
        if (strcmp(launcher->name, "ray") == 0 && ray_masks(env))
            identity->devices = RW_DEVICES_OWN;
        return true;
    }
    return read_number(env, launcher->rank, 0, &identity->rank, error) &&
           read_number(env, launcher->world_size, 1, &identity->world_size, error) &&
           read_number(env, launcher->local_rank, 0, &identity->local_rank, error) &&
           read_number(env, launcher->local_size, 1, &identity->local_size, error) &&
           read_number(env, launcher->node, 0, &identity->node, error) &&
           (!launcher->finish || launcher->finish(env, identity, error));
}

/* torchrun's variables beside another launcher's */

/* Whether nothing but the numbers themselves shows that there is such a launcher. */
static bool is_bare(const struct launcher *launcher)
{
    return speaks_torch(launcher) && !launcher->signs[1];
}

/* The launcher whose numbers a script may have copied into `inner`'s variables, or NULL. Inside a
 * rank of ours torchrun's sign is inherited, and so proves nothing either. */
static const struct launcher *find_outer(const struct launcher *inner, const struct rw_env *env)
{
    if (!is_bare(inner) && !(speaks_torch(inner) && rw_env_get(env, SEEN)))
        return NULL;
    for (const struct launcher *outer = inner; outer < launchers + RW_COUNT(launchers); outer++)
        if (outer->local_rank && !speaks_torch(outer) && is_present(outer, env) &&
            !was_seen(outer, env))
            return outer;
    return NULL;
}

/* A script may well deal out the devices in its own way. */
static void keep_local_rank(struct rw_identity *identity, int local_rank)
{
    if (identity->devices == RW_DEVICES_OWN)
        return;
    identity->local_rank = local_rank;
    if (local_rank >= identity->local_size)
        identity->local_size = RW_UNKNOWN;
}

static void note_dispute(struct rw_identity *identity, const struct rw_identity *told,
                         const struct rw_identity *task, const char *task_variable)
{
    char size[32] = "";
    if (told->world_size != RW_UNKNOWN)
        snprintf(size, sizeof size, " and WORLD_SIZE is %d", told->world_size);
    snprintf(identity->dispute, sizeof identity->dispute,
             "RANK is %d%s, but %s started this as rank %d of %d.\nIf another job left them, unset "
             "RANK, LOCAL_RANK and WORLD_SIZE. If they are meant, unset %s.",
             told->rank, size, task->launcher, task->rank, task->world_size, task_variable);
}

/*
 * `identity` was read from torchrun's variables. If they repeat the outer launcher's numbers, it is
 * that launcher's job. If they give its size to other ranks, or make each of its tasks a job alone,
 * they are left over. Any other size is that of a launcher inside the tasks.
 */
static void reconcile(const struct launcher *inner, const struct launcher *outer,
                      const struct rw_env *env, struct rw_identity *identity)
{
    const struct rw_identity told = *identity;
    struct rw_identity task;
    if (!read_identity(outer, env, &task, &(rw_error){""}))
        return;
    bool has_its_size = task.world_size != RW_UNKNOWN && told.world_size == task.world_size;
    if (told.rank == task.rank &&
        (has_its_size || (told.world_size == RW_UNKNOWN && task.world_size > 1))) {
        *identity = task;
        keep_local_rank(identity, told.local_rank);
        return;
    }
    if (!is_bare(inner) || task.world_size == 1)
        return;
    bool is_stale = task.world_size > 1 && (has_its_size || told.world_size == 1);
    if (is_stale)
        *identity = task;
    else if (told.rank == task.rank && told.local_rank == task.local_rank)
        identity->devices = task.devices;
    identity->has_stale_numbers = is_stale;
    if (task.world_size > 1)
        note_dispute(identity, &told, &task, outer->rank);
}

void rw_identity_alone(struct rw_identity *identity)
{
    const struct rw_env nothing = {0};
    read_identity(find_innermost(&nothing), &nothing, identity, &(rw_error){""});
}

static bool identify(const struct rw_env *env, struct rw_identity *identity, rw_error *error)
{
    const struct launcher *inner = find_innermost(env), *outer = find_outer(inner, env);
    if (!read_identity(inner, env, identity, error))
        return false;
    if (outer)
        reconcile(inner, outer, env, identity);
    return check_below(identity, "rank", identity->rank, identity->world_size, error) &&
           check_below(identity, "local rank", identity->local_rank, identity->local_size, error);
}

bool rw_identify(const struct rw_env *env, struct rw_identity *identity, rw_error *error)
{
    if (!rw_slurm_is_shell(env))
        return identify(env, identity, error);
    RW_AUTO(rw_env_free) struct rw_env outside = {0};
    rw_env_copy(&outside, env);
    rw_slurm_forget_step(&outside);
    return identify(&outside, identity, error) && (!outside.failed || rw_fail_memory(error));
}
