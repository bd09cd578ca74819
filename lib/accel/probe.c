/* Vendors' libraries run in a helper, rankwire-probe, so that they leave nothing behind in the
 * caller and a stuck driver is an error. */
#include <errno.h>
#include <string.h>

#include "accel/accel.h"
#include "base/install.h"
#include "base/spawn.h"

#define TIMEOUT "RANKWIRE_PROBE_TIMEOUT"

/* Waking eight idle GPUs can take a good ten seconds. */
enum { DEFAULT_SECONDS = 30, MAX_ANSWER = 1 << 20 };

/* The answer speaks for itself, since a caller that ignores SIGCHLD gets no exit status. Other
 * lines are the library's own chatter. */
static bool parse(const char *answer, struct rw_strings *rows, rw_error *why)
{
    struct rw_span line;
    rw_error_set(why, "it crashed");
    while (rw_next_field(&answer, '\n', &line)) {
        if (rw_starts_with(line.start, "device\t"))
            rw_strings_add(rows, "%.*s", (int)line.length - 7, line.start + 7);
        else if (rw_starts_with(line.start, "error\t"))
            rw_error_set(why, "%.*s", (int)line.length - 6, line.start + 6);
        else if (rw_span_is(line, "end"))
            return !rows->failed || rw_fail_memory(why);
    }
    return false;
}

/* Gives whether the library answered. If not, `why` says why. */
static bool ask(const struct rw_discovery *discovery, const char *library, int64_t seconds,
                struct rw_strings *rows, rw_error *why)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer answer = {0};
    char helper[PATH_MAX];
    rw_find_helper(helper);
    struct rw_spawn spec = {.path = helper,
                            .arguments = (char *[]){helper, (char *)library, NULL},
                            .environment = rw_env_entries(discovery->env),
                            .streams = {RW_STREAM_INHERIT, RW_STREAM_PIPE, RW_STREAM_NULL}};
    struct rw_child child;
    if (!rw_spawn(&spec, &child))
        return rw_fail(why, "cannot start %s: %s", helper, strerror(errno));
    bool finished = rw_child_read(&child, rw_now() + seconds * RW_SECOND, MAX_ANSWER, &answer);
    rw_child_reap(&child, rw_now() + RW_SECOND);
    if (parse(rw_buffer_text(&answer), rows, why))
        return true;
    if (!finished)
        rw_machine_fail(
            discovery->machine,
            "the GPU driver did not answer %s within %d s, so a job would hang on it too.\n"
            "Look in dmesg, and reset the GPU or the host. If it is only slow, raise " TIMEOUT ".",
            library, (int)seconds);
    return false;
}

bool rw_probe_quietly(const struct rw_discovery *discovery, const char *library,
                      struct rw_strings *rows, rw_error *why)
{
    rw_machine *machine = discovery->machine;
    const char *timeout = rw_env_nonempty(discovery->env, TIMEOUT);
    int64_t seconds = DEFAULT_SECONDS;
    if (timeout && !rw_parse_integer(timeout, 1, 3600, &seconds))
        rw_machine_fail(machine, TIMEOUT " is '%s', but must be 1 to 3600 seconds", timeout);
    if (*machine->failure.text)
        return rw_fail(why, "it was not asked");
    return ask(discovery, library, seconds, rows, why);
}

void rw_probe_warn(rw_machine *machine, const char *library, const char *why)
{
    rw_strings_add(&machine->warnings,
                   "the kernel's files do not describe the GPUs fully, and %s did not help: %s",
                   library, why);
}

bool rw_probe(const struct rw_discovery *discovery, const char *library, bool expected,
              struct rw_strings *rows)
{
    rw_error why;
    bool answered = rw_probe_quietly(discovery, library, rows, &why);
    if (!answered && expected)
        rw_probe_warn(discovery->machine, library, why.text);
    return answered;
}

const char *rw_probe_field(char **row)
{
    const char *field = strsep(row, "\t");
    return field ? field : "";
}
