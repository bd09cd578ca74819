#include "base/spawn.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/syscalls.h"

/* New in glibc 2.34, which a program that was built with an older one may yet run with. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,readability-redundant-declaration) */
pid_t _Fork(void) __attribute__((weak));

/* A child that has closed its pipes on the way out is gone within microseconds. */
#define FIRST_PAUSE (RW_MS / 50)

enum { STREAMS = 3, EXIT_ORPHANED = 125, EXIT_CANNOT_EXEC = 126, EXIT_NO_PROGRAM = 127 };

/* We ignore the first for our own sake, and a shell may have had us ignore the others. */
static const int ignored_signals[] = {SIGPIPE, SIGINT, SIGQUIT, SIGTERM};

/* Gives what to put in the place of each of the child's streams: a descriptor, or else
 * RW_STREAM_NULL, or -1 to leave it. */
static bool open_streams(const int wanted[static STREAMS], int sources[static STREAMS],
                         struct rw_child *child)
{
    for (int fd = 0, ends[2]; fd < STREAMS; fd++) {
        if (wanted[fd] == RW_STREAM_PIPE) {
            if (pipe2(ends, O_CLOEXEC) != 0)
                return false;
            sources[fd] = ends[fd != STDIN_FILENO];
            child->pipes[fd] = ends[fd == STDIN_FILENO];
            fcntl(child->pipes[fd], F_SETFL, O_NONBLOCK);
        } else if (wanted[fd] != RW_STREAM_INHERIT) {
            sources[fd] = wanted[fd] == RW_STREAM_STDOUT ? STDOUT_FILENO : wanted[fd];
        }
    }
    return true;
}

static void close_pipes(struct rw_child *child)
{
    for (int fd = 0; fd < STREAMS; fd++)
        rw_close(&child->pipes[fd]);
}

/* Without a fork */

static void set_attributes(const struct rw_spawn *spec, posix_spawnattr_t *attributes)
{
    static const short detaching[] = {
        [RW_OWN_GROUP] = POSIX_SPAWN_SETPGROUP, [RW_OWN_SESSION] = POSIX_SPAWN_SETSID};
    int resetting = spec->resets_signals ? POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF : 0;
    posix_spawnattr_setflags(attributes, (short)(detaching[spec->detach] | resetting));
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    for (size_t i = 0; i < RW_COUNT(ignored_signals); i++)
        sigaddset(&signals, ignored_signals[i]);
    posix_spawnattr_setsigdefault(attributes, &signals);
}

static pid_t start_program(const struct rw_spawn *spec, const int sources[static STREAMS])
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions); /* These two only zero, in glibc and in musl. */
    posix_spawnattr_init(&attributes);
    set_attributes(spec, &attributes);
    int failure = 0;
    for (int fd = 0; !failure && fd < STREAMS; fd++) {
        if (sources[fd] == RW_STREAM_NULL)
            failure = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
        else if (sources[fd] >= 0)
            failure = posix_spawn_file_actions_adddup2(&actions, sources[fd], fd);
    }
    pid_t pid = -1;
    if (!failure)
        failure = posix_spawn(&pid, spec->path, &actions, &attributes, spec->arguments,
                              spec->environment ? spec->environment : environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = failure;
    return failure ? -1 : pid;
}

/* With a fork. What runs in the child keeps to system calls. */

static bool close_listed(unsigned first, unsigned last)
{
    _Alignas(struct dirent64) char entries[1024];
    RW_AUTO(rw_close) int list = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    long size;
    while ((size = syscall(SYS_getdents64, list, entries, sizeof entries)) > 0) {
        for (long at = 0; at < size; at += ((struct dirent64 *)(entries + at))->d_reclen) {
            long fd = strtol(entries + at + offsetof(struct dirent64, d_name), NULL, 10);
            if (fd >= first && fd <= last && fd != list)
                close((int)fd);
        }
    }
    return size == 0;
}

/* close_range is new in Linux 5.9. Trying every number takes milliseconds, so that comes last. */
static void close_between(unsigned first, unsigned last)
{
    if (first > last || syscall(SYS_close_range, first, last, 0) == 0 || close_listed(first, last))
        return;
    size_t end = RW_MIN(rw_descriptor_limit(), 1 << 16);
    for (unsigned fd = first; fd <= last && fd < end; fd++)
        close((int)fd);
}

void rw_close_others(int kept)
{
    unsigned boundary = (unsigned)RW_MAX(kept, STDERR_FILENO);
    close_between(STREAMS, boundary - 1);
    close_between(boundary + 1, ~0U);
}

static void redirect(const struct rw_spawn *spec, const int sources[static STREAMS])
{
    for (int fd = 0; fd < STREAMS; fd++) {
        if (sources[fd] == RW_STREAM_NULL) {
            close(fd); /* which makes it the lowest that is free */
            open("/dev/null", O_RDWR);
        } else if (sources[fd] >= 0) {
            dup2(sources[fd], fd);
        }
        if (spec->streams[fd] == RW_STREAM_PIPE)
            close(sources[fd]);
    }
}

static void reset_signals(void)
{
    for (size_t i = 0; i < RW_COUNT(ignored_signals); i++)
        signal(ignored_signals[i], SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Gives the exit status, unless it becomes the program. */
static int be_child(const struct rw_spawn *spec, const int sources[static STREAMS], pid_t parent)
{
    if (spec->detach == RW_OWN_SESSION)
        setsid();
    else if (spec->detach == RW_OWN_GROUP)
        setpgid(0, 0);
    if (spec->dies_with_parent) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent)
            return EXIT_ORPHANED;
    }
    redirect(spec, sources);
    if (spec->closes_others)
        rw_close_others(spec->keeps);
    if (spec->descriptor_limit)
        rw_restore_descriptor_limit(spec->descriptor_limit);
    if (spec->resets_signals)
        reset_signals();
    int status = spec->run ? spec->run(spec->context) : 0;
    if (status != 0 || !spec->path)
        return status;
    execve(spec->path, spec->arguments, spec->environment ? spec->environment : environ);
    int failure = errno;
    if (spec->exec_failed)
        spec->exec_failed(spec->context, failure);
    return failure == ENOENT ? EXIT_NO_PROGRAM : EXIT_CANNOT_EXEC;
}

/* fork() takes and resets the C library's locks and runs atfork handlers, such as libuv's. A child
 * that is about to exec needs none of that, and the two processes would fault on 20 pages for it.
 */
static pid_t fork_for_exec(void)
{
    return _Fork ? _Fork() : fork();
}

static pid_t fork_child(const struct rw_spawn *spec, const int sources[static STREAMS],
                        struct rw_child *child)
{
    pid_t parent = getpid(), pid = spec->path ? fork_for_exec() : fork();
    if (pid == 0) {
        close_pipes(child);
        _exit(be_child(spec, sources, parent));
    }
    if (pid > 0 && spec->detach == RW_OWN_GROUP)
        setpgid(pid, pid); /* The caller may signal the group before the child has run. */
    return pid;
}

bool rw_spawn(const struct rw_spawn *spec, struct rw_child *child)
{
    bool forks = spec->dies_with_parent || spec->closes_others || spec->descriptor_limit ||
                 spec->run || spec->exec_failed;
    int sources[STREAMS] = {-1, -1, -1};
    pid_t pid = -1;
    *child = (struct rw_child){.pipes = {-1, -1, -1}};
    if (open_streams(spec->streams, sources, child))
        pid = forks ? fork_child(spec, sources, child) : start_program(spec, sources);
    for (int fd = 0; fd < STREAMS; fd++)
        if (spec->streams[fd] == RW_STREAM_PIPE)
            rw_close(&sources[fd]);
    if (pid < 0)
        close_pipes(child);
    child->pid = RW_MAX(pid, 0);
    return pid > 0;
}

/* Afterwards */

bool rw_child_read(const struct rw_child *child, rw_time deadline, size_t limit,
                   struct rw_buffer *output)
{
    int fd = child->pipes[STDOUT_FILENO];
    while (output->length <= limit && !output->failed) {
        char chunk[16384];
        ssize_t count = read(fd, chunk, sizeof chunk);
        if (count > 0)
            rw_buffer_add(output, chunk, (size_t)count);
        else if (count == 0 || errno != EAGAIN)
            break;
        else if (rw_now() >= deadline)
            return false;
        else
            poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, rw_poll_timeout(deadline));
    }
    return true;
}

void rw_child_reap(struct rw_child *child, rw_time deadline)
{
    if (!child->pid)
        return;
    close_pipes(child);
    /* Where SIGCHLD is ignored the pid may be a stranger's by now, so ask before each signal. */
    for (rw_time pause = FIRST_PAUSE; waitpid(child->pid, NULL, WNOHANG) == 0; pause *= 2) {
        kill(child->pid, SIGKILL);
        if (rw_now() >= deadline)
            break;
        pause = RW_MIN(pause, RW_MS);
        usleep((useconds_t)pause);
    }
    child->pid = 0;
}
