/* What the container, the scheduler or the login has capped. */
#include <errno.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "doctor/checks/checks.h"

#define MIB (INT64_C(1) << 20)
#define UNLIMITED INT64_MAX

/* Under the 1 GiB that NCCL's manual asks for, so that whoever followed it hears nothing. */
#define ENOUGH_SHM (512 * MIB)
#define ENOUGH_LOCKED (1024 * MIB)

/* The usual soft limit, and sockets to each other rank for a few groups. */
#define USUAL_FILES 1024
#define FILES_PER_PEER 4

static void add_unchecked(struct local_host *host, const char *id, const char *what,
                          const char *why)
{
    finding_add(
        host->findings, SEVERITY_UNCHECKED, id,
        SEEN("%s cannot be read: %s.", what, strerror(errno)), WHY("%s", why),
        REMEDY("Mount it in the container or sandbox, as container runtimes do by default."));
}

static void check_shm(struct local_host *host)
{
    static const char why[] = "NCCL and PyTorch's data loaders pass data through it, and end with "
                              "'No space left on device' or a bus error when it fills.";
    char path[PATH_MAX];
    struct statvfs shm;
    snprintf(path, sizeof path, "%s/dev/shm", host->files.root);
    if (statvfs(path, &shm) != 0) {
        add_unchecked(host, "shm-small", "/dev/shm", why);
        return;
    }
    int64_t size = (int64_t)(shm.f_blocks * shm.f_frsize);
    int64_t room = (int64_t)(shm.f_bavail * shm.f_frsize);
    if (size == 0 || room >= ENOUGH_SHM) /* A tmpfs without a limit has no size. */
        return;
    /* Gloo has no use for it. */
    enum severity severity = host->view.count > 0 ? SEVERITY_WARNING : SEVERITY_NOTE;
    finding_add(
        host->findings, severity, "shm-small",
        SEEN("/dev/shm has %" PRId64 " MiB free, of %" PRId64 ".", room / MIB, size / MIB),
        WHY(why),
        REMEDY(size >= 2 * ENOUGH_SHM
                   ? "Delete what dead jobs left there ('ls -l /dev/shm')."
                   : "Give 'docker run --shm-size 8g' or '--ipc host'. In Kubernetes, mount "
                     "an emptyDir with 'medium: Memory' there."));
}

struct limit {
    int64_t soft, hard;
};

/* One that is not listed counts as unlimited. */
static struct limit limit_in(const char *limits, const char *key)
{
    char values[128], words[2][32] = {"", ""};
    struct limit limit = {UNLIMITED, UNLIMITED};
    rw_keyed_value(limits, key, values, sizeof values);
    sscanf(values, "%31s %31s", words[0], words[1]);
    rw_parse_integer(words[0], 0, UNLIMITED, &limit.soft);
    rw_parse_integer(words[1], 0, UNLIMITED, &limit.hard);
    return limit;
}

/* gVisor has no such file. */
static struct limit own_limit(unsigned resource)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(resource, &limit);
    return (struct limit){(int64_t)RW_MIN(limit.rlim_cur, (rlim_t)UNLIMITED),
                          (int64_t)RW_MIN(limit.rlim_max, (rlim_t)UNLIMITED)};
}

/* The capability counts only outside user namespaces, where every id maps to itself. */
static bool may_lock_anything(const struct local_host *host)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    char mask[32];
    rw_keyed_value(rw_sysfs_read(&host->files, &text, "/proc/self/status"), "CapEff", mask,
                   sizeof mask);
    const char *map = rw_sysfs_read(&host->files, &text, "/proc/self/uid_map");
    return (strtoull(mask, NULL, 16) >> CAP_IPC_LOCK & 1) && (!*map || strstr(map, "4294967295"));
}

static bool has_fabric(const struct local_host *host)
{
    if (host->quick && !is_across_hosts(host))
        return false;
    for (size_t i = 0; i < host->machine->nic_count; i++)
        if (!*host->machine->nics[i].problem && host->machine->nics[i].fabric != RW_SLINGSHOT)
            return true;
    return false;
}

static void check_locked_memory(struct local_host *host, struct limit limit)
{
    if (limit.soft >= ENOUGH_LOCKED || !has_fabric(host) || may_lock_anything(host))
        return;
    finding_add(
        host->findings, wants_fabric(host) ? SEVERITY_WARNING : SEVERITY_NOTE, "memlock-low",
        SEEN("a process may lock only %" PRId64 " KiB of memory.", limit.soft >> 10),
        WHY("The fabric needs its buffers locked: ibv_reg_mr or ibv_create_qp will fail."),
        REMEDY("%s Under Slurm, give 'srun --propagate=NONE', or the job gets the login "
               "host's limit.",
               limit.hard == UNLIMITED
                   ? "Run 'ulimit -l unlimited' first."
                   : "Give 'docker run --ulimit memlock=-1', add IPC_LOCK to a pod's "
                     "capabilities, or set memlock to unlimited in /etc/security/limits.conf."));
}

static void check_open_files(struct local_host *host, struct limit limit)
{
    int64_t world = (int64_t)host->ranks * host->job->config.rendezvous.min_hosts;
    int64_t wanted = RW_MAX(FILES_PER_PEER * world, USUAL_FILES);
    if (limit.soft >= wanted)
        return;
    finding_add(host->findings, SEVERITY_WARNING, "open-files-low",
                SEEN("a process may open only %" PRId64 " files.", limit.soft),
                WHY("Each rank keeps sockets to the others, and a data loader a file for each "
                    "tensor on its way: 'Too many open files'."),
                limit.hard >= wanted && limit.hard != UNLIMITED
                    ? REMEDY("Run 'ulimit -n %" PRId64 "' first.", limit.hard)
                    : REMEDY("Give 'docker run --ulimit nofile=131072', or raise nofile in "
                             "/etc/security/limits.conf."));
}

/* In CPUs; 0 for none. Version 2 has "QUOTA PERIOD" in one file, and version 1 has two files. */
static double read_quota(const struct local_host *host, const char *folder, bool is_v1)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    char *rest;
    double quota = strtod(
        rw_sysfs_read(&host->files, &text, "%s/%s", folder, is_v1 ? "cpu.cfs_quota_us" : "cpu.max"),
        &rest);
    if (!(quota > 0))
        return 0;
    double period = strtod(
        is_v1 ? rw_sysfs_read(&host->files, &text, "%s/cpu.cfs_period_us", folder) : rest, NULL);
    return period > 0 ? quota / period : 0;
}

/* The tightest on the way up. A container sees only the top of that way, as its own root.
 * Negative, with errno set, if the groups are not mounted. */
static double find_quota(const struct local_host *host)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    const char *cgroups = rw_sysfs_read(&host->files, &text, "/proc/self/cgroup");
    const char *v1 = strstr(cgroups, ":cpu,cpuacct:");
    v1 = v1 ? v1 : strstr(cgroups, ":cpuacct,cpu:");
    v1 = v1 ? v1 : strstr(cgroups, ":cpu:");
    const char *line = v1 ? v1 : strstr(cgroups, "0::");
    const char *group = line ? strchr(line, '/') : NULL;
    if (!group)
        return 0;
    const char *mount = v1 ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup";
    errno = rw_sysfs_access(&host->files, F_OK, "%s/cgroup.procs", mount);
    if (errno)
        return -1;
    char folder[PATH_MAX];
    int length = (int)strcspn(group, "\n");
    snprintf(folder, sizeof folder, "%s%.*s", mount, length > 1 ? length : 0, group);
    double tightest = 0;
    for (; strlen(folder) >= strlen(mount); *strrchr(folder, '/') = '\0') {
        double quota = read_quota(host, folder, v1 != NULL);
        if (quota > 0 && (tightest == 0 || quota < tightest))
            tightest = quota;
    }
    return tightest;
}

/* As under torchrun, a rank gets one thread unless it is alone. */
static int64_t count_threads(const struct local_host *host, int cpus)
{
    const char *given = rw_env_get(&host->job->env, "OMP_NUM_THREADS");
    int64_t each = host->request->threads;
    if (each == RW_UNKNOWN && !(given && rw_parse_integer(given, 1, INT_MAX, &each)))
        each = host->ranks > 1 ? 1 : RW_THREADS_AUTO;
    return each == RW_THREADS_AUTO ? cpus : each * host->ranks;
}

static void check_quota(struct local_host *host)
{
    int cpus = rw_cpus_count(&host->machine->allowed);
    double quota = find_quota(host);
    if (quota < 0)
        add_unchecked(host, "cpu-quota", "the job's CPU quota in /sys/fs/cgroup",
                      "A quota below the number of CPUs pauses the ranks in turn.");
    if (quota <= 0 || quota >= cpus)
        return;
    int64_t threads = count_threads(host, cpus);
    finding_add(host->findings, (double)threads >= quota + 1 ? SEVERITY_WARNING : SEVERITY_NOTE,
                "cpu-quota",
                SEEN("the job sees %d CPUs, but its cgroup allows the time of %g.", cpus, quota),
                WHY("Libraries start a thread for each CPU that they see. Once the quota is spent "
                    "all are paused, and every other rank waits."),
                REMEDY("Raise 'docker run --cpus' or the pod's CPU limit, or keep ranks, threads "
                       "(--threads) and data loaders within %d in all.",
                       RW_MAX((int)quota, 1)));
}

void check_limits(struct local_host *host)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    check_shm(host);
    const char *limits = rw_sysfs_read(&host->files, &text, "/proc/self/limits");
    bool asks_kernel = !*limits && !*host->files.root;
    if (!*limits && !asks_kernel)
        add_unchecked(host, "limits", "/proc/self/limits",
                      "Low limits on locked memory and open files make a job fail.");
    check_locked_memory(host, asks_kernel ? own_limit(RLIMIT_MEMLOCK)
                                          : limit_in(limits, "Max locked memory"));
    check_open_files(host,
                     asks_kernel ? own_limit(RLIMIT_NOFILE) : limit_in(limits, "Max open files"));
    check_quota(host);
}
