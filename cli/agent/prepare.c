/* What a launcher finds out before the rendezvous. */
#include "agent/launcher.h"

#include <ctype.h>
#include <string.h>

#include "common/discovery.h"
#include "common/say.h"
#include "logs/event_file.h"
#include "logs/logs.h"
#include "place/node.h"
#include "workers/hook.h"
#include "workers/program.h"

/* A driver that fails stops only a job that has asked something of its devices. */
static bool open_machine(struct placement *placement, bool counts_devices, rw_error *error)
{
    struct discovery found;
    if (!discovery_open_machine(placement, &found, error))
        return false;
    if (found.outcome == DISCOVERY_COMPLETE)
        return true;
    if (found.outcome == DISCOVERY_TIMED_OUT)
        rw_error_set(&found.failure,
                     "reading %s did not finish in %.0f s.\nA driver may be stuck: look in dmesg. "
                     "If the host is only slow, raise " PROBE_TIMEOUT_VARIABLE ".",
                     found.subject, rw_seconds(found.timeout));
    if (counts_devices || !rw_request_asks_nothing(placement->request))
        return rw_fail(error, "%s", found.failure.text);
    say("warning: %s\nThe devices are unchecked. The ranks start as under torchrun, with "
        "RANKWIRE_DEVICE=cpu.",
        found.failure.text);
    return true;
}

static bool count_ranks(struct job *job, rw_error *error)
{
    struct placement *placement = &job->placement;
    const char *wanted = job->config.flags.nproc_per_node.or_default;
    bool counts_devices = isalpha((unsigned char)*wanted) && strcmp(wanted, "cpu") != 0;
    int count;
    if (!open_machine(placement, counts_devices, error) ||
        !rw_count_ranks(placement->machine, placement->request, wanted, &count, error))
        return false;
    job->info.ranks = count;
    job->backend = rw_choose_backend(placement->machine, placement->request, count, error);
    return job->backend != NULL;
}

/* The engine would find that out too, but only after minutes of loading, and on one host. */
static bool check_devices(const struct engine_line *line, const struct rw_view *view, int needed,
                          rw_error *error)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer steps = {0};
    if (view->count == 0 || (size_t)needed <= view->count)
        return true;
    rw_strings_join(&view->steps, "\n- ", &steps);
    return rw_fail(error,
                   "%s with %s needs %d devices on each host, but this one has %zu.\n- %s\n"
                   "Lower its parallel sizes, or add hosts. For a build that serves on the CPU, "
                   "give --accelerator cpu.",
                   line->engine->name, line->layout_text, needed, view->count,
                   rw_buffer_text(&steps));
}

/* The job has one rank on each host. The plan is of the workers that those will start. */
static bool place_engine(struct job *job, rw_error *error)
{
    RW_AUTO(rw_view_free) struct rw_view view = {0};
    RW_AUTO(rw_strings_free) struct rw_strings unsaid = {0};
    const struct engine_line *line = job->config.engine;
    rw_request *request = job->placement.request;
    int nodes = job->config.rendezvous.max_hosts;
    if (!engine_line_fits(line, nodes, error) || !open_machine(&job->placement, false, error))
        return false;
    int count = engine_workers_per_host(line, nodes);
    if (!rw_choose_view(job->placement.machine, request, &view, &unsaid, error) ||
        !check_devices(line, &view, count, error))
        return false;
    request->pp = line->layout.pp;
    request->tp = line->layout.tp * line->layout.cp;
    job->backend = rw_backend_of(&view, request);
    return rw_check_room(&view, request, count, &unsaid, error);
}

static bool open_logs(struct job *job, rw_error *error)
{
    const struct output_config *output = &job->config.output;
    if (!logs_open(&job->logs, output->log_dir, &job->env, job->config.rendezvous.run_id, error)) {
        if (!output->log_dir)
            say("warning: %s", error->text);
        return !output->log_dir;
    }
    bool writes_files = strcmp(output->redirects, "0") != 0 || strcmp(output->tee, "0") != 0;
    if (writes_files && logs_are_kept(&job->logs))
        say_progress("the logs are in %s", job->logs.job_folder);
    return true;
}

/* Whoever sets it counts on it, and would learn otherwise only from a job that has hung all night.
 */
static void warn_of_blind_hang_timeout(const struct job *job)
{
    if (job->config.rendezvous.limits[LIMIT_HANG] == 0)
        return;
    if (!*job->monitor_name)
        say("warning: with %s, --hang-timeout sees no hang in a collective",
            job->config.no_watch ? "--no-watch" : "--no-tuning");
    else if (!hook_suits(job))
        say("warning: the program is not plain Python, so --hang-timeout sees a hang in a "
            "collective only if the script calls rankwire.init()");
}

static int prepare(struct job *job, rw_error *error)
{
    const struct rendezvous_config *config = &job->config.rendezvous;
    if (config->max_hosts == 1 && config->node_rank > 0)
        return command_fail(EXIT_REFUSED, error,
                            "%s is %d, which is out of range for --nnodes 1.\nSet --nnodes to the "
                            "number of hosts.",
                            job->config.flags.node_rank.origin, config->node_rank);
    if (rw_env_nonempty(&job->env, "TORCHELASTIC_ENABLE_FILE_TIMER"))
        say("warning: TORCHELASTIC_ENABLE_FILE_TIMER has no effect: rankwire runs no timer server");
    int status = program_find(&job->program, &job->config, &job->env, error);
    if (status != 0)
        return status;
    rw_env_unset(&job->env, CALLING_PYTHON_VARIABLE);
    if (!(job->config.engine ? place_engine : count_ranks)(job, error))
        return EXIT_REFUSED;
    RW_AUTO(rw_strings_free) struct rw_strings slips = {0};
    job_find_slips(&job->config, job->info.ranks, &slips);
    say_warnings(&slips);
    warn_of_blind_hang_timeout(job);
    return open_logs(job, error) ? 0 : EXIT_REFUSED;
}

int launcher_prepare(struct job *job, rw_error *error)
{
    const char *events = job->config.output.events;
    if (events && !event_file_open(events, job->host_name, error))
        return EXIT_REFUSED;
    job->info.records_events = events != NULL;
    int status = prepare(job, error);
    if (status != 0)
        event_file_end(status);
    return status;
}
