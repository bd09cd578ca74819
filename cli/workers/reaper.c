/* All but the last part runs after fork in a threaded process, and so keeps to system calls. */
#include "workers/reaper.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "common/say.h"
#include "place/request.h"
#include "system/processes.h"

#define LONGEST_COMMAND_LINE (2 << 20)

/* Nobody is told when a grandchild's orphan becomes ours, so while ending a job, look often. */
#define SWEEP_INTERVAL_MS 50

/* A DataLoader's worker has nothing to finish without its rank, but takes up to 5 s to notice. */
#define LOADER_NAME "pt_data_worker"

/* The manager needs two seconds, unless a process that we cannot end still uses it. */
#define SHM_MANAGER_TIMEOUT (10 * RW_SECOND)

/* It only ever moves down this list. */
enum phase { WATCHING, TERMINATING_LOADERS, TERMINATING, KILLING };

/* What the launcher hands over. */
static struct setup {
    const struct worker_spec *specs;
    int count, socket;
    pid_t launcher;
    bool adopts;
} setup;
static size_t inherited_descriptor_limit;

static struct {
    pid_t workers[RW_MAX_LOCAL_RANKS]; /* 0 once reaped */
    pid_t groups[RW_MAX_LOCAL_RANKS];  /* that those led */
    enum phase phase;
    rw_time phase_began;
    int stop_signal; /* that the workers' groups had in place of SIGTERM, or 0 */
    pid_t signalled[2 * RW_MAX_LOCAL_RANKS]; /* groups that have had a signal to end them */
    size_t signalled_count;
} self;

static void report(enum worker_event_kind kind, int local_rank, pid_t pid, int detail)
{
    struct worker_event event = {kind, local_rank, pid, detail};
    send(setup.socket, &event, sizeof event, MSG_NOSIGNAL);
}

/* Starting */

static int prepare_worker(void *context)
{
    const int *local_rank = context;
    prctl(PR_SET_PTRACER, setup.launcher); /* so that its py-spy may look, where Yama rules */
    if (!rw_rank_bind(setup.specs[*local_rank].rank))
        report(WORKER_UNBOUND, *local_rank, getpid(), errno);
    return 0;
}

static void report_exec_failure(void *local_rank, int number)
{
    report(WORKER_CANNOT_EXEC, *(int *)local_rank, getpid(), number);
}

struct rw_spawn reaper_spawn_spec(const struct worker_spec *worker, int kept)
{
    return (struct rw_spawn){
        .path = worker->path,
        .arguments = worker->arguments,
        .environment = worker->environment,
        .streams = {RW_STREAM_INHERIT, worker->output[0], worker->output[1]},
        .detach = RW_OWN_SESSION,
        .resets_signals = true,
        .dies_with_parent = true,
        .closes_others = true,
        .keeps = kept,
        .descriptor_limit = inherited_descriptor_limit,
    };
}

static void start_worker(int local_rank)
{
    struct rw_spawn spec = reaper_spawn_spec(&setup.specs[local_rank], setup.socket);
    spec.run = prepare_worker;
    spec.exec_failed = report_exec_failure;
    spec.context = &local_rank;
    struct rw_child child;
    if (rw_spawn(&spec, &child)) {
        self.workers[local_rank] = child.pid;
        report(WORKER_STARTED, local_rank, child.pid, 0);
    } else {
        report(WORKER_CANNOT_EXEC, local_rank, 0, errno);
        report(WORKER_EXITED, local_rank, 0, W_EXITCODE(EXIT_CANNOT_RUN, 0));
    }
}

/* Whoever kills by name or command line means the launcher, and is counting on us to clean up.
 * The command line lies in memory from its first word up to the environment's. */
static void take_own_name(void)
{
    prctl(PR_SET_NAME, REAPER_NAME);
    char *start = program_invocation_name, *end = environ ? environ[0] : NULL;
    if (end > start && (size_t)(end - start) >= sizeof REAPER_NAME &&
        end - start <= LONGEST_COMMAND_LINE) {
        memset(start, 0, (size_t)(end - start));
        memcpy(start, REAPER_NAME, sizeof REAPER_NAME);
    }
}

/* Signalling */

/* Living, or not yet reaped. /proc only suggests pids; it is the kernel that says this. */
static bool is_child(pid_t pid)
{
    siginfo_t info;
    return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

static bool has_children(void)
{
    siginfo_t info;
    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

static bool is_named(pid_t pid, const char *name)
{
    return strcmp(process_name(pid).text, name) == 0;
}

static bool ignores_signal(pid_t pid, int signal)
{
    int64_t stat[STAT_FIELDS];
    return process_read_stat(pid, stat) && stat[STAT_IGNORED_SIGNALS] >> (signal - 1) & 1;
}

/* Every session but ours was made by the job, so all that is in its groups is the job's too. */
static void signal_group_of(pid_t child, int signal)
{
    if (getsid(child) != getsid(0))
        killpg(getpgid(child), signal);
    else
        kill(child, signal);
}

/* False if it has been already. */
static bool mark_signalled(pid_t group)
{
    for (size_t i = 0; i < self.signalled_count; i++)
        if (self.signalled[i] == group)
            return false;
    if (self.signalled_count == RW_COUNT(self.signalled))
        return false;
    self.signalled[self.signalled_count++] = group;
    return true;
}

/* A process that catches the signal which its group had may be saving, behind a wrapper that died
 * of it. One that ignores it, as a shell's background jobs do SIGINT, has yet to be told. */
static void terminate(pid_t child)
{
    if (mark_signalled(getpgid(child))) {
        signal_group_of(child, SIGTERM);
        signal_group_of(child, SIGCONT);
    } else if (self.stop_signal && ignores_signal(child, self.stop_signal) &&
               mark_signalled(child)) {
        kill(child, SIGTERM);
    }
}

/* This and the next are tests for process_find, which no process passes. */
static bool kill_if_child(pid_t pid, void *unused)
{
    (void)unused;
    if (is_child(pid)) {
        /* The whole group at once, so that one that forks quickly cannot stay ahead of us. */
        signal_group_of(pid, SIGKILL);
        kill(pid, SIGKILL);
    }
    return false;
}

static bool end_if_child(pid_t pid, void *unused)
{
    bool spares_manager = rw_now() < self.phase_began + SHM_MANAGER_TIMEOUT;
    if (!is_child(pid) || (spares_manager && is_named(pid, SHM_MANAGER_NAME)))
        return false;
    if (self.phase == KILLING)
        kill_if_child(pid, unused);
    else if (self.phase == TERMINATING)
        terminate(pid);
    else if (is_named(pid, LOADER_NAME) && mark_signalled(pid))
        kill(pid, SIGTERM);
    return false;
}

/* Without /proc, this is all that can be found of what the workers left. A group's number is not
 * used again while it has a child of ours. */
static void end_left_groups(void)
{
    siginfo_t info;
    for (const pid_t *group = self.groups; group < self.groups + setup.count; group++) {
        if (!*group || waitid(P_PGID, (id_t)*group, &info, WEXITED | WNOHANG | WNOWAIT) != 0)
            continue;
        if (self.phase == KILLING)
            killpg(*group, SIGKILL);
        else if (self.phase == TERMINATING && mark_signalled(*group))
            killpg(*group, SIGTERM);
    }
}

static void end_children(void)
{
    if (access("/proc/self", F_OK) == 0)
        process_find(end_if_child, NULL);
    else
        end_left_groups();
}

static void signal_workers(int signal)
{
    bool stops_groups = signal < REAPER_WORKER_ONLY && signal != SIGCONT && signal != SIGWINCH;
    if (stops_groups && signal != SIGTERM)
        self.stop_signal = signal;
    for (int rank = 0; rank < setup.count; rank++) {
        if (!self.workers[rank])
            continue;
        if (signal > REAPER_WORKER_ONLY)
            kill(self.workers[rank], signal - REAPER_WORKER_ONLY);
        else
            signal_group_of(self.workers[rank], signal);
        if (stops_groups)
            mark_signalled(self.workers[rank]);
    }
}

/* Watching */

static void report_change(int rank, pid_t pid, int status)
{
    if (WIFSTOPPED(status) || WIFCONTINUED(status)) {
        report(WORKER_SUSPENDED, rank, pid, WIFSTOPPED(status));
    } else {
        self.workers[rank] = 0;
        self.groups[rank] = pid;
        report(has_children() ? WORKER_EXITED : WORKER_EXITED_LAST, rank, pid, status);
    }
}

static _Noreturn void leave(void)
{
    if (setup.adopts)
        report(REAPER_LEAVING, 0, 0, 0);
    _exit(0);
}

static void reap(void)
{
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED | __WALL)) > 0)
        for (int rank = 0; rank < setup.count; rank++)
            if (self.workers[rank] == pid)
                report_change(rank, pid, status);
    if (pid < 0)
        leave();
}

static void escalate(enum phase phase)
{
    if (phase <= self.phase)
        return;
    self.phase = phase;
    self.phase_began = rw_now();
}

/* False once the launcher has gone. */
static bool receive_command(void)
{
    int command = REAPER_KILL;
    bool present = recv(setup.socket, &command, sizeof command, 0) == sizeof command;
    if (command == REAPER_EXIT)
        leave();
    if (command == REAPER_KILL) {
        escalate(KILLING);
        signal_workers(SIGKILL); /* These at least we can find without /proc. */
    } else if (command == REAPER_TERMINATE || command == REAPER_TERMINATE_LOADERS) {
        escalate(command == REAPER_TERMINATE ? TERMINATING : TERMINATING_LOADERS);
    } else {
        signal_workers(command);
    }
    return present;
}

static _Noreturn void watch(void)
{
    sigset_t exits;
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    struct pollfd inputs[] = {{setup.socket, POLLIN, 0},
                              {signalfd(-1, &exits, SFD_NONBLOCK), POLLIN, 0}};
    for (;;) {
        reap();
        if (self.phase != WATCHING)
            end_children();
        bool can_sleep = self.phase == WATCHING && inputs[1].fd >= 0;
        poll(inputs, RW_COUNT(inputs), can_sleep ? -1 : SWEEP_INTERVAL_MS);
        if (inputs[0].revents && !receive_command())
            inputs[0].fd = -1;
        for (struct signalfd_siginfo info; read(inputs[1].fd, &info, sizeof info) > 0;)
            continue;
    }
}

static int be_reaper(void *launchers_end)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    rw_close(launchers_end);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    take_own_name();
    for (int rank = 0; rank < setup.count; rank++)
        start_worker(rank);
    rw_close_others(setup.socket);
    watch();
}

/* It has its session, its blocked signals and its right to orphans from before the exec. */
int reaper_adopt_main(char **words)
{
    if (!*words || !has_children())
        return EXIT_USAGE;
    setup = (struct setup){.socket = (int)strtol(*words++, NULL, 10), .adopts = true};
    for (; *words && setup.count < RW_MAX_LOCAL_RANKS; words++)
        self.workers[setup.count++] = (pid_t)strtol(*words, NULL, 10);
    signal(SIGCHLD, SIG_DFL);   /* A module may have had it ignored. */
    prctl(PR_SET_PDEATHSIG, 0); /* From here on it has to outlive the server and the launcher. */
    take_own_name();
    char pid[16];
    send(setup.socket, pid, (size_t)snprintf(pid, sizeof pid, "%d", getpid()), MSG_NOSIGNAL);
    for (int rank = 0; rank < setup.count; rank++)
        report(WORKER_STARTED, rank, self.workers[rank], 0);
    rw_close_others(setup.socket);
    watch();
}

/* In the launcher */

static bool adopts_orphans;

void reaper_prepare_launcher(void)
{
    /* Children from before its exec would leave orphans that it could not tell from the job's. */
    adopts_orphans = !has_children() && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
    /* The store needs a descriptor for every rank of the job. */
    inherited_descriptor_limit = rw_raise_descriptor_limit(SIZE_MAX);
}

bool reaper_start(struct reaper *reaper, const struct worker_spec *workers, int count,
                  rw_error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return rw_fail_errno(error, "cannot start the workers");
    setup = (struct setup){workers, count, ends[1], .launcher = getpid()};
    /* In a session of its own, it is out of reach of a SIGKILL to the launcher's group. */
    struct rw_spawn spec = {.detach = RW_OWN_SESSION, .run = be_reaper, .context = &ends[0]};
    struct rw_child child;
    if (!rw_spawn(&spec, &child))
        rw_close(&ends[0]);
    rw_close(&ends[1]);
    *reaper = (struct reaper){.pid = child.pid, .socket = ends[0]};
    return child.pid || rw_fail_errno(error, "cannot start the workers");
}

bool reaper_wait(const struct reaper *reaper, bool has_taken_leave)
{
    int status = 0;
    if (!reaper->is_servers_child)
        return waitpid(reaper->pid, &status, 0) < 0 || status == 0;
    /* Its orphans pass to us a moment after its socket has closed. If the server has gone, it is
     * ours to reap as well. */
    int64_t stat[STAT_FIELDS];
    rw_time deadline = rw_now() + RW_SECOND;
    while (process_read_stat(reaper->pid, stat) && stat[STAT_STATE] != 'Z' && rw_now() < deadline)
        usleep(200);
    waitpid(reaper->pid, NULL, WNOHANG);
    return has_taken_leave;
}

void reaper_kill_orphans(rw_time deadline)
{
    while (adopts_orphans && has_children() && rw_now() < deadline) {
        process_find(kill_if_child, NULL);
        while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
            continue;
        usleep(1000);
    }
}
