#include "doctor/doctor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/launcher.h"
#include "common/say.h"
#include "doctor/checks/checks.h"
#include "doctor/collective/collective.h"
#include "doctor/report.h"
#include "doctor/report_file.h"

static bool deliver(json_t *report, const struct job *job, const struct doctor_options *options)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    withhold_secrets(report, &job->env); /* The proof quotes variables too. */
    if (options->as_json) {
        report_print_json(report);
    } else {
        print_report(report, &text);
        fwrite(text.data, 1, text.length, stdout);
    }
    struct report_file file;
    return !options->report_file ||
           (report_file_create(&file, options->report_file, "report", job->host_name) &&
            report_file_finish(&file, report));
}

/* As in `run`, a host that can do nothing still joins, so that none waits for it. Returns the text
 * that the job's host_facts point to. */
static char *prepare_to_join(struct job *job, const struct doctor_options *options)
{
    static char name[] = "doctor", *program[] = {name, NULL}; /* as `status` shows it */
    json_auto_t *own = check_local_host(job, options, &job->problem);
    if (!own) {
        say("%s", job->problem.text);
        job->info.problem = job->problem.text;
        job->info.problem_status = EXIT_REFUSED;
    }
    if (options->collective)
        rw_json_set(own, "collective", json_true());
    char *facts = must(own ? json_dumps(own, JSON_COMPACT) : strdup("{}"));
    job->info.host_facts = facts;
    job->info.script = "";
    job->config.program = program;
    return facts;
}

struct conclusion {
    const struct job *job;
    json_t *report;                /* the leader's thread leaves it here, on the first host */
    struct collective *collective; /* NULL unless it is asked for */
};

static int conclude(void *context, const struct host_info *hosts, int count,
                    const struct rw_proof_leader *proof)
{
    struct conclusion *conclusion = context;
    const struct job *job = conclusion->job;
    bool is_elastic = job->config.rendezvous.min_hosts != job->config.rendezvous.max_hosts;
    conclusion->report =
        compile_report(hosts, count, is_elastic ? NULL : job->placement.request, proof);
    if (conclusion->collective) {
        conclusion->collective->network_is_refused = rw_proof_result(proof) != RW_AGREED;
        if (collective_begin(conclusion->collective, conclusion->report, hosts, count))
            return DRY_RUN_HAS_TRIALS;
    }
    return report_status(conclusion->report);
}

static int take_part(struct job *job, const struct dry_run *dry_run)
{
    job->dry_run = dry_run;
    int status = launcher_run(job);
    job->dry_run = NULL;
    return status;
}

/* Whatever cuts the trials short, the report has what was learnt by then. */
static int take_part_in_trials(struct job *job, rw_time timeout, json_t **report)
{
    RW_AUTO(collective_free) struct collective collective = {.timeout = timeout};
    RW_SCOPED struct collective_ranks *ranks = must(rw_zeroed(1, sizeof *ranks));
    struct conclusion conclusion = {job, NULL, &collective};
    collective_ranks_open(ranks, job);
    int status =
        take_part(job, &(struct dry_run){conclude, &conclusion, collective_as_leader(&collective),
                                         collective_as_host(ranks)});
    if (status <= EXIT_FAILURE && !conclusion.report && ranks->trials == 0)
        say("no all-reduce ran; if the first host too has --collective, its report says why");
    collective_ranks_close(ranks);
    collective_conclude(&collective);
    *report = conclusion.report;
    return status;
}

/* So that no part of a report is silently left out, and none of its builders need check. */
static void *allocate_or_exit(size_t size)
{
    return must(malloc(size));
}

int doctor_main(struct job *job, const struct doctor_options *options)
{
    json_set_alloc_funcs(allocate_or_exit, free);
    RW_SCOPED char *facts = prepare_to_join(job, options);
    struct conclusion conclusion = {.job = job};
    int status = options->collective
                     ? take_part_in_trials(job, options->collective_timeout, &conclusion.report)
                     : take_part(job, &(struct dry_run){conclude, .context = &conclusion});
    json_auto_t *report = conclusion.report;
    if (options->collective && status > EXIT_SIGNAL_BASE)
        return status;
    if (!report && status == EXIT_REFUSED && !*job->info.problem)
        report = compile_report_alone(facts, job->host_name);
    if (report)
        return deliver(report, job, options) ? status : EXIT_REFUSED;
    if (status <= EXIT_FAILURE)
        say("doctor found %s; the first host prints the report%s", status ? "errors" : "no errors",
            options->report_file ? ", and writes the file if it too has --report" : "");
    return status;
}
