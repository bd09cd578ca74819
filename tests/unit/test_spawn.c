/* Real children, started both with and without a fork wherever a spec allows either. */
#include "unit.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/spawn.h"
#include "base/syscalls.h"
#include "base/thread.h"

#define SOON (rw_now() + 20 * RW_SECOND)

/* Without a program of its own, the spec gets a shell that runs the script. */
static struct rw_child start(struct rw_spawn spec, const char *script)
{
    const char *words[] = {"sh", "-c", script, NULL};
    spec.path = spec.path || !script ? spec.path : "/bin/sh";
    spec.arguments = (char **)words;
    spec.streams[STDOUT_FILENO] = RW_STREAM_PIPE;
    struct rw_child child;
    assert_true(rw_spawn(&spec, &child));
    return child;
}

/* Gives the status from wait. */
static int assert_prints(struct rw_child child, const char *expected)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer output = {0};
    int status;
    assert_true(rw_child_read(&child, SOON, SIZE_MAX, &output));
    assert_string_equal(rw_buffer_text(&output), expected);
    assert_int_equal(waitpid(child.pid, &status, 0), child.pid);
    rw_child_reap(&child, SOON);
    return status;
}

static int lowest_free_descriptor(void)
{
    RW_AUTO(rw_close) int fd = dup(STDERR_FILENO);
    return fd;
}

TEST(streams_lead_where_they_are_told_to)
{
    int lowest = lowest_free_descriptor();
    struct rw_spawn spec = {.environment = (char *[]){(char[]){"WORD=there"}, NULL}};
    for (int forked = 0; forked < 2; forked++) {
        spec.dies_with_parent = forked;
        spec.streams[STDIN_FILENO] = RW_STREAM_PIPE;
        spec.streams[STDERR_FILENO] = RW_STREAM_STDOUT;
        struct rw_child child = start(spec, "cat; echo $WORD >&2");
        assert_true(rw_write_all(child.pipes[STDIN_FILENO], "hello ", 6));
        rw_close(&child.pipes[STDIN_FILENO]);
        assert_prints(child, "hello there\n");

        spec.streams[STDIN_FILENO] = spec.streams[STDERR_FILENO] = RW_STREAM_NULL;
        assert_prints(start(spec, "cat && echo lost >&2 && echo kept"), "kept\n");
    }
    assert_int_equal(lowest_free_descriptor(), lowest);
}

TEST(a_child_can_lead_a_group_or_a_session)
{
    for (struct rw_spawn spec = {0}; spec.detach <= RW_OWN_SESSION; spec.detach++) {
        for (int forked = 0; forked < 2; forked++) {
            spec.dies_with_parent = forked;
            struct rw_child child = start(spec, "exit");
            waitid(P_PID, (id_t)child.pid, &(siginfo_t){0}, WEXITED | WNOWAIT);
            assert_int_equal(getpgid(child.pid) == child.pid, spec.detach != RW_SAME_GROUP);
            assert_int_equal(getsid(child.pid) == child.pid, spec.detach == RW_OWN_SESSION);
            rw_child_reap(&child, SOON);
        }
    }
}

TEST(signals_are_reset_only_on_request)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGPIPE, SIG_IGN);
    struct rw_spawn spec = {0};
    for (int forked = 0; forked < 2; forked++) {
        spec.dies_with_parent = forked;
        spec.resets_signals = false;
        assert_prints(start(spec, "kill -PIPE $$; echo alive"), "alive\n");
        spec.resets_signals = true;
        assert_int_equal(assert_prints(start(spec, "kill -PIPE $$; echo alive"), ""), SIGPIPE);
    }
}

static long count_faults(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

/* After a fork, the parent's first write to each page faults. */
static bool copies_page_tables(struct rw_spawn spec)
{
    enum { PAGES = 16, LARGEST_PAGE = 64 << 10 };
    static volatile char memory[PAGES][LARGEST_PAGE];
    for (int i = 0; i < PAGES; i++)
        memory[i][0]++;
    assert_prints(start(spec, ""), "");
    long before = count_faults();
    for (int i = 0; i < PAGES; i++)
        memory[i][0]++;
    return count_faults() - before >= PAGES;
}

/* Under user-mode emulation posix_spawn forks, and so does not learn of a failed exec either. */
static void skip_if_posix_spawn_forks(void)
{
    pid_t pid;
    if (posix_spawn(&pid, "/", NULL, NULL, (char *[]){(char[]){"/"}, NULL}, environ) != 0)
        return;
    waitpid(pid, NULL, 0);
    print_message("posix_spawn forks here\n");
    skip();
}

TEST(a_plain_program_costs_no_fork)
{
    skip_if_posix_spawn_forks();
    assert_false(
        copies_page_tables((struct rw_spawn){.detach = RW_OWN_SESSION, .resets_signals = true}));
    assert_true(copies_page_tables((struct rw_spawn){.closes_others = true}));
}

static void print_failure(void *unused, int number)
{
    (void)unused;
    rw_write_all(STDOUT_FILENO, number == ENOENT ? "missing" : "refused", 7);
}

TEST(a_failed_exec_is_reported)
{
    skip_if_posix_spawn_forks();
    int lowest = lowest_free_descriptor();
    struct rw_spawn spec = {.path = "/no/such/program",
                            .arguments = (char *[]){(char[]){"program"}, NULL},
                            .streams[STDOUT_FILENO] = RW_STREAM_PIPE};
    struct rw_child child;
    assert_false(rw_spawn(&spec, &child));
    assert_int_equal(errno, ENOENT);
    assert_int_equal(child.pid, 0);
    assert_int_equal(lowest_free_descriptor(), lowest);

    spec.exec_failed = print_failure;
    assert_int_equal(assert_prints(start(spec, ""), "missing"), W_EXITCODE(127, 0));
    spec.path = "/";
    assert_int_equal(assert_prints(start(spec, ""), "refused"), W_EXITCODE(126, 0));
}

static int print_open_ones(void *descriptors)
{
    for (int i = 0; i < 3; i++)
        rw_write_all(STDOUT_FILENO, fcntl(((int *)descriptors)[i], F_GETFD) < 0 ? "-" : "+", 1);
    return 0;
}

TEST(a_step_comes_between_the_setting_up_and_the_program)
{
    int fds[] = {dup(STDERR_FILENO), dup(STDERR_FILENO), dup(STDERR_FILENO)};
    struct rw_spawn spec = {.run = print_open_ones, .context = fds};
    assert_prints(start(spec, NULL), "+++");
    spec.closes_others = true;
    assert_prints(start(spec, NULL), "---");
    spec.keeps = fds[1];
    spec.descriptor_limit = 77;
    assert_prints(start(spec, "ulimit -n"), "-+-77\n");
    for (size_t i = 0; i < RW_COUNT(fds); i++)
        close(fds[i]);
}

static int close_others_on_an_old_kernel(void *fds)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_close_range, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){RW_COUNT(steps), steps});
    rw_close_others(((int *)fds)[1]);
    return print_open_ones(fds);
}

TEST(descriptors_above_the_limit_are_closed_without_close_range)
{
    int fds[] = {dup(STDERR_FILENO), dup(STDERR_FILENO), fcntl(STDERR_FILENO, F_DUPFD, 200)};
    struct rw_spawn spec = {
        .run = close_others_on_an_old_kernel, .context = fds, .descriptor_limit = 77};
    assert_prints(start(spec, NULL), "-+-");
    for (size_t i = 0; i < RW_COUNT(fds); i++)
        close(fds[i]);
}

/* The grandchild shares our standard output, which therefore ends only when it does. */
static int leave_a_child(void *unused)
{
    (void)unused;
    RW_AUTO(rw_buffer_free) struct rw_buffer output = {0};
    struct rw_spawn spec = {.dies_with_parent = true, .streams[STDERR_FILENO] = dup(STDOUT_FILENO)};
    struct rw_child child = start(spec, "echo; exec sleep 60");
    return rw_child_read(&child, SOON, 0, &output) ? 5 : 1;
}

TEST(a_child_can_die_with_its_parent)
{
    struct rw_child parent = start((struct rw_spawn){.run = leave_a_child}, NULL);
    assert_int_equal(assert_prints(parent, ""), W_EXITCODE(5, 0));
}

static int hang(void *unused)
{
    (void)unused;
    return (int)sleep(60);
}

TEST(a_child_that_hangs_before_its_exec_holds_nobody)
{
    struct rw_buffer output = {0};
    struct rw_child child = start((struct rw_spawn){.run = hang}, "echo late");
    pid_t pid = child.pid;
    assert_false(rw_child_read(&child, rw_now() + 10 * RW_MS, SIZE_MAX, &output));
    rw_child_reap(&child, SOON);
    assert_int_equal(waitpid(pid, NULL, WNOHANG), -1);
    assert_int_equal(child.pipes[STDOUT_FILENO], -1);
}

TEST(a_flood_is_read_only_up_to_the_limit)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer output = {0};
    struct rw_child child = start((struct rw_spawn){.resets_signals = true}, "exec yes");
    assert_true(rw_child_read(&child, SOON, 1 << 17, &output));
    assert_in_range(output.length, (1 << 17) + 1, 1 << 18);
    rw_child_reap(&child, SOON);
}

TEST(the_descriptor_limit_is_raised_only_if_it_is_short)
{
    size_t usual = rw_descriptor_limit();
    rw_restore_descriptor_limit(100);
    assert_int_equal(rw_raise_descriptor_limit(100), 100);
    assert_int_equal(rw_raise_descriptor_limit(101), 100);
    assert_true(rw_descriptor_limit() >= usual);
    rw_restore_descriptor_limit(usual);
    assert_int_equal(rw_descriptor_limit(), usual);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(streams_lead_where_they_are_told_to),
        cmocka_unit_test(a_child_can_lead_a_group_or_a_session),
        cmocka_unit_test(signals_are_reset_only_on_request),
        cmocka_unit_test(a_plain_program_costs_no_fork),
        cmocka_unit_test(a_failed_exec_is_reported),
        cmocka_unit_test(a_step_comes_between_the_setting_up_and_the_program),
        cmocka_unit_test(descriptors_above_the_limit_are_closed_without_close_range),
        cmocka_unit_test(a_child_can_die_with_its_parent),
        cmocka_unit_test(a_child_that_hangs_before_its_exec_holds_nobody),
        cmocka_unit_test(a_flood_is_read_only_up_to_the_limit),
        cmocka_unit_test(the_descriptor_limit_is_raised_only_if_it_is_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
