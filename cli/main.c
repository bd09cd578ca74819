/* The table of commands, the few words that are none, and what all need of descriptors 0 to 2. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "attach/watcher.h"
#include "base/install.h"
#include "base/spelling.h"
#include "cmd/commands.h"
#include "common/help.h"
#include "inspect/helper.h"
#include "ssh/ssh.h"
#include "workers/reaper.h"

static const struct command *const commands[] = {
    &run_command,  &exec_command,   &serve_command,  &plan_command,     &whoami_command,
    &topo_command, &doctor_command, &status_command, &selftest_command, NULL,
};

static bool output_was_closed;

/* Why some output was lost, or NULL. Closing is what brings out a file server's errors. */
static const char *close_output(void)
{
    if (output_was_closed)
        return strerror(EBADF);
    /* stdio keeps no cause for an earlier failure, so meet it again. */
    bool failed_earlier = ferror(stdout);
    if (failed_earlier)
        putchar('\n');
    if (fclose(stdout) != 0)
        return strerror(errno);
    return failed_earlier ? "a part of it was lost" : NULL;
}

static void check_output(void)
{
    /* A stream has no orientation until it is used. What ranks print is for them to check. */
    const char *cause = fwide(stdout, 0) != 0 ? close_output() : NULL;
    if (cause) {
        say("cannot write to standard output: %s", cause);
        _exit(EXIT_REFUSED);
    }
}

/*
 * Puts /dev/null in the place of a closed stream, whose number the next file or socket would take;
 * with `only_until_exec`, a program that this one becomes finds it closed. From then on, losing
 * anything that was printed to `stdout` is an error at exit, so no command checks its own printing.
 */
static void prepare_streams(bool only_until_exec)
{
    output_was_closed = fcntl(STDOUT_FILENO, F_GETFD) < 0;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR | (only_until_exec ? O_CLOEXEC : 0));
    atexit(check_output);
}

static const struct command *find_command(const char *name)
{
    const struct command *const *command = commands;
    while (*command && strcmp((*command)->name, name) != 0)
        command++;
    return *command;
}

static struct rw_guess guess_command(const char *typed)
{
    static const char *const others[] = {"--help", "--version", "--print-completion", NULL};
    struct rw_guess guess = rw_guess_among(rw_span_of(typed), others);
    for (size_t i = 0; commands[i]; i++)
        rw_guess_consider(&guess, commands[i]->name);
    return guess;
}

/* The command that comes after some options, where the script would. */
static const struct command *find_late_command(char **words)
{
    for (; *words && !strstr(*words, ".py"); words++)
        if (find_command(*words))
            return find_command(*words);
    return NULL;
}

static int explain_missing_command(const char *first, char **rest, rw_error *error)
{
    bool is_option = *first == '-', is_path = strpbrk(first, "./") != NULL;
    bool is_for_run = command_find_option(&run_command, first, error) != NULL;
    struct rw_guess guess = guess_command(first);
    const struct command *late = is_option ? find_late_command(rest) : NULL;
    if (late)
        rw_error_set(error, "the command comes before its options: rankwire %s %s ...", late->name,
                     first);
    else if (is_for_run || is_path || (is_option && guess.count == 0 && *rest))
        rw_error_set(error, "there is no command '%s'; did you mean 'rankwire run %s%s'?", first,
                     first, *rest ? " ..." : "");
    else
        rw_error_set(error, "there is no command '%s'%s", first,
                     rw_guess_question(&guess, "", "; 'rankwire --help' lists them").text);
    return EXIT_USAGE;
}

static int run(const char *name, char **words, const struct rw_env *env)
{
    RW_AUTO(command_line_free) struct command_line line = {find_command(name), env, .words = words};
    rw_error error = {""};
    int status = 0;
    if (!line.command)
        status = explain_missing_command(name, words, &error);
    else if (!command_line_parse(&line, &error))
        status = EXIT_USAGE;
    else if (line.wants_help)
        print_help(line.command);
    else
        status = line.command->run(&line, &error);
    if (status != 0 && *error.text)
        say("%s", error.text);
    return status;
}

static int print_version(void)
{
    printf("rankwire %s", rw_version());
    if (*rw_commit())
        printf(" (commit %s)", rw_commit());
    putchar('\n');
    return 0;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(commands, stderr);
        return EXIT_USAGE;
    }
    prepare_streams(strcmp(argv[1], "exec") == 0);
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_overview(commands, stdout);
        return 0;
    }
    if (strcmp(argv[1], "--version") == 0)
        return print_version();
    if (strcmp(argv[1], "--print-manual") == 0)
        return print_manual(commands);
    if (strcmp(argv[1], "--print-flags") == 0)
        return print_flag_reference(commands);
    if (strcmp(argv[1], "--print-completion") == 0)
        return print_completion_script(argv[2]);
    if (strcmp(argv[1], "--complete") == 0)
        return print_completions(commands, argv + 2);
    if (strcmp(argv[1], INSPECT_HELPER_FLAG) == 0)
        return inspect_helper_main(argv + 2);
    if (strcmp(argv[1], REAPER_ADOPT_FLAG) == 0)
        return reaper_adopt_main(argv + 2);

    RW_AUTO(rw_env_free) struct rw_env env = {0};
    rw_env_merge(&env, environ);
    need_memory(!env.failed);
    if (strcmp(argv[1], WATCHER_FLAG) == 0)
        return watcher_main(argv + 2, &env);
    return strcmp(argv[1], SSH_REMOTE_FLAG) == 0 ? ssh_remote_main(run, &env)
                                                 : run(argv[1], argv + 2, &env);
}
