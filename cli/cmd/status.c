/* `rankwire status`: asks a launcher on this host, and prints its answer. */
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "attach/watcher.h"
#include "base/json.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "common/screen.h"
#include "monitor/socket.h"
#include "net/interfaces.h"
#include "status/status.h"
#include "system/processes.h"

/* The launcher has deadlines of its own, and may have another client to finish with first. */
#define TIMEOUT (30 * RW_SECOND)

/* Between an answer and the next question of --watch. */
#define SHORTEST_PAUSE RW_SECOND
#define LONGEST_PAUSE (10 * RW_SECOND)

static const struct rw_option options[] = {
    {"stacks", NULL, NULL, "add the Python stacks of ranks and their children", RW_SWITCH,
     QUERY(stacks),
     .manual = "Add the Python stack of each rank and of its Python children, by py-spy."},
    {"watch", NULL, NULL, "keep it fresh until Ctrl-C or the job's end", RW_SWITCH, QUERY(watch)},
    JSON_OPTION(QUERY(json)),
    {0},
};

static const struct option_group groups[] = {{"Options", .options = options}, {0}};

/* The launchers that are to be asked. */
struct jobs {
    struct launcher_name at[MOST_LAUNCHERS];
    size_t count;
};

static bool redraws(const struct query *query)
{
    return query->watch && !query->json && screen_is_possible();
}

/* Asking */

static bool is_suspended(const struct launcher_name *launcher)
{
    int64_t stat[STAT_FIELDS];
    return process_read_stat(launcher->pid, stat) && stat[STAT_STATE] == 'T';
}

/* Adds the launcher's status, safe for a terminal. False with errno. */
static bool ask(const struct launcher_name *launcher, const struct query *query,
                struct rw_buffer *shown)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer answer = {0}, text = {0};
    if (is_suspended(launcher)) {
        errno = EAGAIN;
        return false;
    }
    if (!status_ask(launcher, query->stacks ? ASK_WITH_STACKS : ASK_PLAIN, rw_now() + TIMEOUT,
                    &answer))
        return false;
    json_auto_t *status = status_compile(rw_buffer_text(&answer));
    if (!status) /* A launcher of an earlier release sends the finished report. */
        status = json_loads(rw_buffer_text(&answer), 0, NULL);
    json_object_set_new(status, "time", json_real(rw_seconds(rw_epoch_time())));
    size_t layout = query->watch ? JSON_COMPACT : JSON_INDENT(1);
    RW_SCOPED char *json =
        query->json ? must(json_dumps(status, layout | JSON_REAL_PRECISION(16))) : NULL;
    if (json)
        rw_buffer_printf(&text, "%s\n", json);
    else
        status_write(status, query->stacks, redraws(query) ? screen_width() : INT_MAX, &text);
    need_memory(!text.failed);
    rw_buffer_printf(shown, "%s", shown->length > 0 ? "\n" : "");
    rw_buffer_add_printable(shown, text.data, text.length);
    return true;
}

static rw_error describe_silence(const struct launcher_name *launcher)
{
    const char *why = strerror(errno);
    if (is_suspended(launcher))
        return rw_words("the launcher with pid %d is suspended, as by Ctrl-Z, and cannot answer.\n"
                        "Continue it with 'fg', 'bg' or 'kill -CONT %d'.",
                        launcher->pid, launcher->pid);
    return rw_words("the launcher with pid %d does not answer: %s.\n"
                    "It may be just ending, or at one of its limits.",
                    launcher->pid, why);
}

static int show_once(const struct jobs *jobs, const struct query *query)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    int status = 0;
    for (size_t i = 0; i < jobs->count; i++) {
        if (!ask(&jobs->at[i], query, &text)) {
            say("%s", describe_silence(&jobs->at[i]).text);
            status = EXIT_REFUSED;
        }
    }
    fputs(rw_buffer_text(&text), stdout);
    return status;
}

/* --watch */

/* A launcher keeps its socket through restarts, so a job has ended when that is gone. */
static void refresh(struct jobs *jobs, const struct query *query, struct rw_buffer *text)
{
    size_t kept = 0;
    for (size_t i = 0; i < jobs->count; i++) {
        bool answered = ask(&jobs->at[i], query, text);
        if (!answered && errno == ECONNREFUSED)
            continue;
        if (!answered && query->json)
            say("%s", describe_silence(&jobs->at[i]).text);
        else if (!answered)
            rw_buffer_printf(text, "%s\n", describe_silence(&jobs->at[i]).text);
        jobs->at[kept++] = jobs->at[i];
    }
    jobs->count = kept;
}

/* On the first line, which is the job's title. */
static void add_with_time(const char *text, struct rw_buffer *stamped)
{
    char now[16] = "";
    strftime(now, sizeof now, "%T", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    rw_buffer_printf(stamped, "[%s] %s", now, text);
}

static int watch(struct jobs *jobs, const struct query *query)
{
    bool is_one = jobs->count == 1;
    for (;;) {
        RW_AUTO(rw_buffer_free) struct rw_buffer text = {0}, stamped = {0};
        rw_time began = rw_now();
        refresh(jobs, query, &text);
        if (jobs->count == 0)
            break;
        add_with_time(rw_buffer_text(&text), &stamped);
        if (redraws(query))
            screen_draw(rw_buffer_text(&stamped));
        else if (query->json)
            fputs(rw_buffer_text(&text), stdout);
        else
            printf("%s\n", rw_buffer_text(&stamped));
        if (fflush(stdout) != 0)
            return EXIT_REFUSED;
        /* A question costs every host something, so a job that answers slowly is asked less. */
        rw_time pause = RW_MIN(RW_MAX(2 * (rw_now() - began), SHORTEST_PAUSE), LONGEST_PAUSE);
        poll(NULL, 0, rw_poll_timeout(rw_now() + pause));
    }
    screen_close();
    say(is_one ? "the job has ended" : "the jobs have ended");
    return 0;
}

/* Finding the job */

static pid_t parent_of(pid_t pid)
{
    int64_t stat[STAT_FIELDS];
    return process_read_stat(pid, stat) ? (pid_t)stat[STAT_PARENT] : 0;
}

/* Every process of a job descends from its launcher, since the reaper adopts the orphans. */
static const struct launcher_name *launcher_above(pid_t pid, const struct launcher_name *launchers,
                                                  size_t count)
{
    for (; pid > 0; pid = parent_of(pid))
        for (size_t i = 0; i < count; i++)
            if (launchers[i].pid == pid)
                return &launchers[i];
    return NULL;
}

/* Whether the process is one of its ranks on this host, descends from one, or has started one. */
static bool has_rank_near(const json_t *status, pid_t pid)
{
    char host[HOST_NAME_MAX + 1];
    const json_t *rank;
    size_t i;
    rw_read_host_name(host, sizeof host);
    json_array_foreach(json_object_get(status, "ranks"), i, rank) {
        const struct launcher_name own = {.pid = rw_json_int(rank, "pid")};
        if (strcmp(rw_json_text(rank, "host"), host) == 0 &&
            (launcher_above(pid, &own, 1) || parent_of(own.pid) == pid))
            return true;
    }
    return false;
}

/* Under another launcher the ranks are no kin of their watcher, so each is asked. */
static const struct launcher_name *watcher_beside(pid_t pid, const struct jobs *jobs)
{
    for (const struct launcher_name *job = jobs->at; job < jobs->at + jobs->count; job++) {
        RW_AUTO(rw_buffer_free) struct rw_buffer answer = {0};
        if (strcmp(process_name(job->pid).text, WATCHER_NAME) != 0 ||
            !status_ask(job, ASK_PLAIN, rw_now() + TIMEOUT, &answer))
            continue;
        json_auto_t *status = status_gather(rw_buffer_text(&answer));
        if (has_rank_near(status, pid))
            return job;
    }
    return NULL;
}

/* All of this user's on this host, or with a pid the one that it belongs to. */
static bool find_jobs(pid_t pid, struct jobs *jobs, rw_error *error)
{
    jobs->count = status_find_launchers(jobs->at);
    if (jobs->count == 0 && access("/proc/net/unix", R_OK) != 0)
        return rw_fail(error, "cannot look for jobs without /proc/net/unix.\nMount /proc in the "
                              "container or sandbox.");
    if (jobs->count == 0)
        return rw_fail(error, "you have no 'rankwire run' on this host, and no job that has called "
                              "rankwire.init().\nAsk as the job's own user, "
                              "on one of its hosts, and inside its container if it has one.");
    if (!pid)
        return true;
    const struct launcher_name *named = launcher_above(pid, jobs->at, jobs->count);
    named = named ? named : watcher_beside(pid, jobs);
    if (!named)
        return rw_fail(error,
                       "no job of yours has a process with that pid on this host.\n"
                       "Leave it out to see every job, such as that of pid %d.",
                       jobs->at[0].pid);
    jobs->at[0] = *named;
    jobs->count = 1;
    return true;
}

static int run(const struct command_line *line, rw_error *error)
{
    struct query query = {0};
    struct jobs jobs;
    char **words = line->operands;
    int64_t pid = 0;
    if (!options_read(line, groups, &query, error))
        return EXIT_USAGE;
    if (words[0] && (words[1] || !rw_parse_integer(words[0], 1, INT32_MAX, &pid)))
        return command_fail(
            EXIT_USAGE, error,
            "after its options, status takes only the pid of one of a job's processes");
    if (!find_jobs((pid_t)pid, &jobs, error))
        return EXIT_REFUSED;
    if (jobs.count > 1 && query.json)
        return command_fail(EXIT_USAGE, error,
                            "you have %zu launchers on this host, such as pids %d and %d; name one",
                            jobs.count, jobs.at[0].pid, jobs.at[1].pid);
    return query.watch ? watch(&jobs, &query) : show_once(&jobs, &query);
}

const struct command status_command = {
    .name = "status",
    .summary = "ask a running job what its ranks are doing",
    .operands = " [PID]",
    .description =
        "Shows what every rank of your job on this host is doing, on all its hosts.\n"
        "With several jobs here, it shows each, or the one to which process PID belongs.",
    .groups = groups,
    .run = run,
};
