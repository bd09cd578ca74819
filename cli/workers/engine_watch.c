/* The watching is done in a child, since a stuck driver can hold a read of a process's title. That
 * runs after fork in a threaded process, and so keeps to system calls. */
#include "workers/engine_watch.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/syscalls.h"
#include "system/processes.h"

#define SCAN_INTERVAL_MS 500

enum { MOST_WATCHED = 512 };

/* In the child */

static struct {
    const char *const *titles;
    pid_t session;
    struct pollfd ends[MOST_WATCHED]; /* a pidfd each */
    struct lost_process processes[MOST_WATCHED];
    nfds_t count;
} self;

/* Which of the engine's titles it has, or -1. */
static int kind_of(const char *title)
{
    for (int kind = 0; self.titles[kind]; kind++)
        if (rw_starts_with(title, self.titles[kind]))
            return kind;
    return -1;
}

/* A helper that a worker forks has the worker's title, and may come and go. */
static bool is_essential(pid_t pid, const char *title)
{
    int64_t stat[STAT_FIELDS];
    char parents[sizeof self.processes->title];
    if (kind_of(title) < 0 || !process_read_stat(pid, stat) ||
        getsid((pid_t)stat[STAT_PARENT]) != self.session)
        return false;
    process_read_title((pid_t)stat[STAT_PARENT], parents, sizeof parents);
    return kind_of(parents) != kind_of(title);
}

/* A test for process_find, which no process passes. Titles change as workers learn their ranks. */
static bool look_at(pid_t pid, void *unused)
{
    (void)unused;
    struct lost_process process = {.pid = pid};
    if (pid == self.session || getsid(pid) != self.session)
        return false;
    process_read_title(pid, process.title, sizeof process.title);
    nfds_t i = 0;
    while (i < self.count && self.processes[i].pid != pid)
        i++;
    if (i == self.count && i < MOST_WATCHED && is_essential(pid, process.title)) {
        self.ends[i] = (struct pollfd){(int)syscall(SYS_pidfd_open, pid, 0), POLLIN, 0};
        self.count += self.ends[i].fd >= 0;
    }
    if (i < self.count && *process.title)
        self.processes[i] = process;
    return false;
}

/* The first 64 bytes of the kernel's struct pidfd_info, which older headers lack. */
struct exit_info {
    uint64_t mask, cgroup;
    uint32_t ids[11];
    int32_t status;
};

/* /proc has it until the parent has waited. From then on the pidfd has, since Linux 6.15. */
static int status_of(pid_t pid, int pidfd)
{
    enum { WANTS_EXIT = 1 << 3 };
    int64_t stat[STAT_FIELDS];
    if (process_read_stat(pid, stat) && stat[STAT_STATE] == 'Z')
        return (int)stat[STAT_EXIT_STATUS];
    struct exit_info info = {.mask = WANTS_EXIT};
    bool is_known = ioctl(pidfd, _IOWR(0xff, 11, struct exit_info), &info) == 0;
    return is_known && info.mask & WANTS_EXIT ? info.status : RW_UNKNOWN;
}

static void report_end(nfds_t i)
{
    struct lost_process *process = &self.processes[i];
    process->at = rw_now();
    process->status = status_of(process->pid, self.ends[i].fd);
    if (write(STDOUT_FILENO, process, sizeof *process) < 0)
        _exit(0);
    close(self.ends[i].fd);
    self.count--;
    self.ends[i] = self.ends[self.count];
    self.processes[i] = self.processes[self.count];
}

static int watch_session(void *unused)
{
    (void)unused;
    prctl(PR_SET_NAME, "rankwire-watch");
    for (;;) {
        if (poll(self.ends, self.count, SCAN_INTERVAL_MS) <= 0)
            process_find(look_at, NULL);
        else
            for (nfds_t i = self.count; i-- > 0;)
                if (self.ends[i].revents)
                    report_end(i);
    }
    return 0;
}

/* In the launcher */

void engine_watch_start(struct engine_watch *watch, const struct engine *engine, pid_t leader)
{
    const struct rw_spawn spec = {
        .streams = {RW_STREAM_NULL, RW_STREAM_PIPE, RW_STREAM_NULL},
        .detach = RW_OWN_SESSION,
        .dies_with_parent = true,
        .closes_others = true,
        .run = watch_session,
    };
    self.titles = engine->titles;
    self.session = leader;
    watch->has_started = true;
    rw_spawn(&spec, &watch->child);
}

void engine_watch_read(struct engine_watch *watch)
{
    struct lost_process next;
    while (watch->child.pid &&
           read(watch->child.pipes[STDOUT_FILENO], &next, sizeof next) == sizeof next)
        if (!watch->first.pid || watch->first.at < next.at - LOSS_MATTERS_FOR)
            watch->first = next;
}

void engine_watch_free(struct engine_watch *watch)
{
    rw_child_reap(&watch->child, rw_now() + RW_SECOND);
    *watch = (struct engine_watch){0};
}
