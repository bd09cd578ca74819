#include "doctor/discovery.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "accel/open.h"
#include "base/scoped.h"
#include "doctor/isolated.h"
#include "machine/read.h"
#include "say.h"

#define TIMEOUT "RANKWIRE_PROBE_TIMEOUT"

enum { CHECK_SECONDS = 10, PROBE_SECONDS = 30 };

static rw_time probe_timeout(const struct rw_env *env, int otherwise)
{
    int64_t seconds = otherwise;
    if (rw_env_get(env, TIMEOUT))
        rw_parse_integer(rw_env_get(env, TIMEOUT), 1, 3600, &seconds);
    return seconds * RW_SECOND;
}

rw_time check_timeout(const struct rw_env *env)
{
    return probe_timeout(env, CHECK_SECONDS);
}

void add_timed_out(json_t *findings, const char *what, rw_time timeout)
{
    json_t *f = finding_add(findings, SEVERITY_UNCHECKED, "timed-out",
                            "the check of %s did not finish in %.0f s.", what, rw_seconds(timeout));
    finding_why(f, "A driver or a file system may be stuck, and a job could then hang on it too.");
    finding_remedy(f, "Look in dmesg. If the host is only slow, raise " TIMEOUT ".");
}

struct question {
    const rw_request *request;
    bool accelerators;
};

static json_t *discover(void *context)
{
    const struct question *question = context;
    rw_error error;
    rw_machine *machine =
        rw_machine_load(NULL, question->accelerators, &question->request->env, &error);
    if (machine)
        return rw_machine_to_json(machine);
    json_t *lines = must(json_array());
    struct rw_span line;
    for (const char *rest = error.text; rw_next_field(&rest, '\n', &line);) {
        RW_SCOPED char *text = must(strndup(line.start, line.length));
        doc_append(lines, doc_string(text));
    }
    return lines;
}

/* The answer is a machine, or the lines of an error. */
static rw_machine *machine_in(const json_t *answer, rw_error *error)
{
    if (json_is_array(answer)) {
        rw_error_set(error, "%s", "");
        for (size_t i = 0; i < json_array_size(answer); i++) {
            const char *line = json_string_value(json_array_get(answer, i));
            rw_error_set(error, "%s%s%s", error->text, i ? "\n" : "", line ? line : "");
        }
        return NULL;
    }
    RW_SCOPED char *text = must(json_dumps(answer, JSON_COMPACT));
    rw_machine *machine = rw_machine_parse(text, strlen(text), error);
    if (machine)
        machine->is_here = true;
    return machine;
}

/* For the checks that need no more than that. */
static rw_machine *cpus_alone(void)
{
    rw_machine *machine = must(malloc(sizeof *machine));
    *machine = (rw_machine){.source = "live", .is_here = true};
    sched_getaffinity(0, sizeof machine->allowed, (cpu_set_t *)&machine->allowed);
    machine->cpus = machine->allowed;
    return machine;
}

static void add_failure(json_t *findings, const rw_error *why)
{
    json_t *f = finding_from(findings, SEVERITY_ERROR, "discovery-failed", why->text,
                             "Correct that, or give --accelerator cpu.");
    finding_why(f, "No job can be placed on the accelerators here, and they went unchecked.");
}

/* Discovery with and without the accelerators runs side by side. Only the first has cause to be
 * slow, as it may wait for each vendor's library. */
bool discover_for_doctor(struct placement *placement, json_t *findings, bool *is_complete,
                         rw_error *error)
{
    const rw_request *request = placement->request;
    *is_complete = true;
    if (request->topology)
        return placement_open_machine(placement, error);
    struct question all = {request, request->accelerator != RW_USE_CPU}, least = {request, false};
    struct isolated of_all = isolated_start(discover, &all);
    struct isolated of_least = isolated_start(discover, &least);
    rw_time began = rw_now(), timeout = check_timeout(&request->env);
    json_auto_t *basic = isolated_finish(&of_least, began + timeout);
    if (basic)
        timeout += 2 * probe_timeout(&request->env, PROBE_SECONDS);
    json_auto_t *whole = isolated_finish(&of_all, began + timeout);

    rw_error why;
    if (whole && (placement->machine = machine_in(whole, &why)))
        return true;
    *is_complete = false;
    if (whole)
        add_failure(findings, &why);
    else
        add_timed_out(findings, basic ? "the accelerators" : "the machine's devices", timeout);
    placement->machine = basic ? machine_in(basic, error) : cpus_alone();
    return placement->machine != NULL;
}
