#include "selftest/selftest.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/install.h"
#include "base/spawn.h"
#include "common/say.h"
#include "doctor/report.h"
#include "doctor/report_file.h"
#include "python_modules.h"
#include "selftest/results.h"
#include "system/signals.h"
#include "system/temporary.h"
#include "workers/program.h"

/* Python keeps the timeout itself, and has this long to stop a job and say what is left. */
#define GRACE (5 * RW_SECOND)
/* For all to end once they are told to. With the above, the default stays under two minutes. */
#define STOP_TIME (3 * RW_SECOND)

enum { LONGEST_MESSAGE = 1 << 26 };

const char *const selftest_parts[] = {"devices", "masks", "topology", "collectives", "hang", NULL};

struct selftest {
    const struct selftest_options *options;
    const struct rw_env *env;
    json_t *report;
    struct rw_child python;
    struct rw_buffer unread;
    struct rw_buffer last_words; /* Python's last line that was no message */
    int signals;
    int signal; /* that stopped it, or 0 */
    bool is_finished;
};

static void show(const struct selftest *test, void (*word)(const json_t *, struct rw_buffer *),
                 const json_t *what)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    if (test->options->as_json)
        return;
    word(what, &text);
    need_memory(!text.failed);
    fputs(rw_buffer_text(&text), stdout);
    fflush(stdout);
}

static void add_check(struct selftest *test, json_t *check)
{
    static const char *const quoting[] = {"subject", "detail", "output"};
    for (size_t i = 0; i < RW_COUNT(quoting); i++)
        withhold_secrets_in_text(json_object_get(check, quoting[i]), test->env);
    must(rw_json_append(json_object_get(test->report, "checks"), check));
    show(test, results_word_check, check);
}

static void add_machine(struct selftest *test, json_t *message)
{
    json_t *topology = json_object_get(message, "topology");
    withhold_secrets_in_text(json_object_get(message, "machine"), test->env);
    withhold_secrets_in_text(json_object_get(topology, "warnings"), test->env);
    need_memory(json_object_update_existing(test->report, message) == 0);
    show(test, results_word_machine, test->report);
}

static void take_line(struct selftest *test, struct rw_span line)
{
    json_auto_t *message = json_loadb(line.start, line.length, 0, NULL);
    if (json_is_object(json_object_get(message, "check"))) {
        add_check(test, json_incref(json_object_get(message, "check")));
    } else if (json_is_object(json_object_get(message, "machine"))) {
        add_machine(test, message);
    } else if (rw_json_is_true(message, "finished")) {
        test->is_finished = true;
    } else if (line.length > 0) {
        rw_buffer_truncate(&test->last_words, 0);
        rw_buffer_add(&test->last_words, line.start, line.length);
    }
}

/* False once there is no more to come. */
static bool take_lines(struct selftest *test)
{
    struct rw_buffer *unread = &test->unread;
    bool has_ended = rw_child_read(&test->python, 0, LONGEST_MESSAGE, unread);
    for (const char *end; (end = memchr(rw_buffer_text(unread), '\n', unread->length));) {
        size_t length = (size_t)(end - unread->data);
        take_line(test, (struct rw_span){unread->data, length});
        rw_buffer_consume(unread, length + 1);
    }
    return !has_ended;
}

/* False if a signal or the deadline came before Python's end. */
static bool follow(struct selftest *test, rw_time deadline)
{
    struct pollfd waits[] = {{.fd = test->python.pipes[STDOUT_FILENO], .events = POLLIN},
                             {.fd = test->signals, .events = POLLIN}};
    while (take_lines(test) && !test->is_finished) {
        if (test->signal || rw_now() >= deadline)
            return false;
        poll(waits, RW_COUNT(waits), rw_poll_timeout(deadline));
        int number = signals_next(test->signals);
        test->signal = number == SIGINT || number == SIGTERM || number == SIGHUP ? number : 0;
    }
    return true;
}

/* The launchers are in Python's process group, and end their own ranks. Python is not reaped until
 * afterwards, so that the group's id stays ours. */
static void stop(struct selftest *test)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer ignored = {0};
    if (!test->is_finished) {
        kill(-test->python.pid, SIGTERM);
        rw_child_read(&test->python, rw_now() + STOP_TIME, LONGEST_MESSAGE, &ignored);
    }
    kill(-test->python.pid, SIGKILL);
    rw_child_reap(&test->python, rw_now() + RW_SECOND);
}

static bool is_chosen(const char *only, const char *part)
{
    struct rw_span name;
    for (const char *rest = only; only && rw_next_field(&rest, ',', &name);)
        if (rw_span_is(name, part))
            return true;
    return !only;
}

static bool start(struct selftest *test, char *python, const char *folder, rw_error *error)
{
    static char module[] = "main";
    char entry[PATH_MAX], command[PATH_MAX], seconds[32], parts[64] = "";
    if (!rw_find_program(command))
        return rw_fail(error, "rankwire cannot find its own file; mount /proc");
    snprintf(entry, sizeof entry, "%s/selftest.py", folder);
    snprintf(seconds, sizeof seconds, "%f", rw_seconds(test->options->timeout));
    for (const char *const *part = selftest_parts; *part; part++)
        if (is_chosen(test->options->only, *part))
            snprintf(strchr(parts, '\0'), sizeof parts - strlen(parts), "%s ", *part);
    struct rw_spawn spawn = {
        .path = python,
        .arguments = (char *[]){python, entry, module, command, seconds, parts, NULL},
        .streams = {RW_STREAM_NULL, RW_STREAM_PIPE, RW_STREAM_STDOUT},
        .detach = RW_OWN_GROUP,
        .resets_signals = true,
        .dies_with_parent = true,
    };
    if (rw_spawn(&spawn, &test->python))
        return true;
    rw_error_set_errno(error, "cannot run %s", python);
    return false;
}

/* False if some were never reached. */
static bool run_checks(struct selftest *test, const char *folder, rw_error *error)
{
    static const struct embedded_file modules[] = {SELFTEST_MODULES};
    RW_SCOPED struct program *python = must(rw_zeroed(1, sizeof *python));
    if (program_find_python(python, test->env, error) != 0)
        return false;
    if (!*folder || !temporary_folder_fill(folder, modules, RW_COUNT(modules)))
        return rw_fail(error, "no temporary folder can be written; set TMPDIR");
    if (!start(test, python->path, folder, error))
        return false;
    bool has_ended = follow(test, rw_now() + test->options->timeout + GRACE);
    stop(test);
    if (test->is_finished)
        return true;
    if (test->signal)
        return rw_fail(error, "%s came", signal_name(test->signal).text);
    if (!has_ended)
        return rw_fail(error, "%s did not answer in time", python->path);
    /* Not yet cut to fit an error, which could leave half of a secret. */
    json_auto_t *words = must(rw_json_printable(rw_buffer_text(&test->last_words)));
    withhold_secrets_in_text(words, test->env);
    return rw_fail(error, "%s ended early: %s", python->path,
                   test->last_words.length ? json_string_value(words) : "it did not say why");
}

static int open_signals(void)
{
    sigset_t ending;
    signals_parse("SIGINT,SIGTERM,SIGHUP", &ending);
    return signals_open(&ending);
}

static int make_report(struct selftest *test)
{
    char folder[PATH_MAX];
    rw_error why = {""};
    rw_time began = rw_now();
    temporary_folder_make("rankwire_selftest_", test->env, folder);
    if (!run_checks(test, folder, &why))
        add_check(test, results_new_interruption(why.text));
    temporary_folder_remove(folder);
    rw_time hundredths = (rw_now() - began) / (10 * RW_MS);
    must(rw_json_set(test->report, "seconds", json_real((double)hundredths / 100)));
    return results_conclude(test->report);
}

int selftest_main(const struct selftest_options *options, const struct rw_env *env, rw_error *error)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    RW_AUTO(rw_close) int signals = open_signals();
    if (signals < 0) {
        rw_error_set_errno(error, "cannot wait for signals");
        return EXIT_REFUSED;
    }
    /* First, so that a wrong name does not cost the whole test. */
    RW_SCOPED struct report_file *file = must(rw_zeroed(1, sizeof *file));
    if (!report_file_create(file, options->report_file, "selftest", host))
        return EXIT_REFUSED;
    say("testing this machine, for up to %.0f s", rw_seconds(options->timeout));

    json_auto_t *report = results_new();
    struct selftest test = {.options = options, .env = env, .report = report, .signals = signals};
    int status = make_report(&test);
    rw_buffer_free(&test.unread);
    rw_buffer_free(&test.last_words);
    show(&test, results_word_conclusion, report);
    bool is_written = report_file_finish(file, report);
    if (options->as_json)
        report_print_json(report);
    return test.signal ? EXIT_SIGNAL_BASE + test.signal : is_written ? status : EXIT_REFUSED;
}
