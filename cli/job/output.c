#include "job/output.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/file.h"
#include "job/children.h"
#include "job/template.h"
#include "job/writer.h"
#include "say.h"

enum { OUT, ERR };

/* What the flags say of one stream. */
struct route {
    bool logged, teed, shown;
};

static struct route route_of(const struct output_config *config, const struct logs *logs,
                             int local_rank, int which)
{
    if (!logs_are_kept(logs))
        return (struct route){.shown = true};
    int bit = which == OUT ? STREAM_STDOUT : STREAM_STDERR;
    bool teed = streams_named(config->tee, local_rank) & bit;
    bool logged = teed || streams_named(config->redirects, local_rank) & bit;
    bool shown = is_shown(config->shown_ranks, local_rank) && (teed || !logged);
    return (struct route){logged, teed && shown, shown};
}

static void copy_size(int terminal)
{
    struct winsize size;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0)
        ioctl(terminal, TIOCSWINSZ, &size);
}

/* So that a worker still finds a terminal on its standard error, and draws its progress bars. */
static bool open_terminal(int ends[2])
{
    char name[64];
    struct termios mode;
    ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    bool named =
        ends[0] >= 0 && unlockpt(ends[0]) == 0 && ptsname_r(ends[0], name, sizeof name) == 0;
    ends[1] = named ? open(name, O_RDWR | O_NOCTTY | O_CLOEXEC) : -1;
    if (ends[1] < 0 || tcgetattr(ends[1], &mode) != 0) {
        rw_close(&ends[0]);
        rw_close(&ends[1]);
        return false;
    }
    mode.c_oflag &= ~(tcflag_t)OPOST; /* The real terminal will translate newlines. */
    tcsetattr(ends[1], TCSANOW, &mode);
    copy_size(ends[0]);
    return true;
}

static bool open_pipe(struct output *output, struct stream *stream, int *worker_fd, rw_error *error)
{
    int ends[2];
    bool as_terminal = stream->console >= 0 && !stream->prefix && isatty(stream->console);
    if (!(as_terminal && open_terminal(ends)) && pipe2(ends, O_CLOEXEC) != 0)
        return rw_fail_errno(error, "cannot make a pipe for a worker's output");
    stream->fd = ends[0];
    *worker_fd = ends[1];
    fcntl(stream->fd, F_SETFL, O_NONBLOCK);
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = stream};
    return epoll_ctl(output->epoll, EPOLL_CTL_ADD, stream->fd, &event) == 0 ||
           rw_fail_errno(error, "cannot watch a worker's output");
}

static char *make_prefix(const struct job_config *config, const struct seat *seat,
                         const char *host_name, int local_rank)
{
    RW_AUTO(rw_env_free) struct rw_env values = {0};
    rw_env_set(&values, "role_name", "%s", config->role);
    rw_env_set(&values, "rank", "%d", seat->first_rank + local_rank);
    rw_env_set(&values, "local_rank", "%d", local_rank);
    rw_env_set(&values, "hostname", "%s", host_name);
    return template_fill(config->output.prefix_template, &values);
}

/* Standard error always passes through us, so that a verdict can quote it. Standard output does so
 * only to be teed. */
static bool open_stream(struct output *output, struct route route, struct log_path log,
                        int local_rank, int which, rw_error *error)
{
    struct stream *stream = &output->streams[local_rank][which];
    int *worker_fd = &output->worker_fds[local_rank][which];
    if (which == OUT && !route.teed) {
        if (route.shown)
            return true;
        *worker_fd = logs_open_file(route.logged ? log : (struct log_path){"/dev/null"}, error);
        return *worker_fd >= 0;
    }
    if (route.logged && (stream->file = logs_open_file(log, error)) < 0)
        return false;
    if (route.shown)
        stream->console = which == OUT ? STDOUT_FILENO : STDERR_FILENO;
    return open_pipe(output, stream, worker_fd, error);
}

static bool allocate(struct output *output, int rank_count, rw_error *error)
{
    *output = (struct output){
        .rank_count = rank_count,
        .streams = must(calloc((size_t)rank_count, sizeof *output->streams)),
        .worker_fds = must(calloc((size_t)rank_count, sizeof *output->worker_fds)),
        .filtered_files = {-1, -1},
        .epoll = epoll_create1(EPOLL_CLOEXEC),
    };
    for (int rank = 0; rank < rank_count; rank++) {
        output->streams[rank][OUT] = output->streams[rank][ERR] = NO_STREAM;
        output->worker_fds[rank][OUT] = output->worker_fds[rank][ERR] = -1;
    }
    return output->epoll >= 0 || rw_fail_errno(error, "cannot watch the workers' output");
}

bool output_open(struct output *output, const struct job_config *config, const struct logs *logs,
                 const struct seat *seat, const char *host_name, int rank_count, rw_error *error)
{
    static const char *const names[] = {"stdout.log", "stderr.log"};
    static const char *const filtered_names[] = {"filtered_stdout.log", "filtered_stderr.log"};
    if (!allocate(output, rank_count, error))
        return false;
    for (int which = OUT; which <= ERR; which++) {
        const char *filters = logs_are_kept(logs) ? config->output.filters[which] : NULL;
        struct log_path filtered = logs_path(logs, seat->restarts, -1, filtered_names[which]);
        if (filters && (output->filtered_files[which] = logs_open_file(filtered, error)) < 0)
            return false;
        for (int rank = 0; rank < rank_count; rank++) {
            struct route route = route_of(&config->output, logs, rank, which);
            struct stream *stream = &output->streams[rank][which];
            stream->prefix = route.teed ? make_prefix(config, seat, host_name, rank) : NULL;
            stream->filters = filters;
            stream->filtered_file = output->filtered_files[which];
            struct log_path log = logs_path(logs, seat->restarts, rank, names[which]);
            if (!open_stream(output, route, log, rank, which, error))
                return false;
        }
    }
    return true;
}

void output_close_worker_fds(struct output *output)
{
    for (int rank = 0; rank < output->rank_count; rank++) {
        rw_close(&output->worker_fds[rank][OUT]);
        rw_close(&output->worker_fds[rank][ERR]);
    }
}

void output_pump(struct output *output)
{
    struct epoll_event events[8];
    int count = epoll_wait(output->epoll, events, RW_COUNT(events), 0);
    for (int i = 0; i < count; i++) {
        struct stream *stream = events[i].data.ptr;
        if (!stream_pump(stream))
            epoll_ctl(output->epoll, EPOLL_CTL_DEL, stream->fd, NULL);
    }
}

rw_time output_written_at(const struct output *output, int local_rank)
{
    const struct stream *streams = output->streams ? output->streams[local_rank] : NULL;
    return streams ? RW_MAX(streams[OUT].heard_at, streams[ERR].heard_at) : 0;
}

void output_resize(const struct output *output)
{
    for (int rank = 0; rank < output->rank_count; rank++)
        copy_size(output->streams[rank][ERR].fd);
}

/* Runs after fork in a threaded process, and so keeps to system calls. */
static _Noreturn void copy_for_ever(int from, int to)
{
    char bytes[4096];
    setsid();
    dup2(from, STDIN_FILENO);
    if (to < 0)
        close(STDOUT_FILENO);
    else
        dup2(to, STDOUT_FILENO);
    close_from(STDERR_FILENO);
    fcntl(STDIN_FILENO, F_SETFL, 0);
    restore_signals();
    for (ssize_t count; (count = read(STDIN_FILENO, bytes, sizeof bytes)) > 0;)
        rw_write_all(STDOUT_FILENO, bytes, (size_t)count);
    _exit(0);
}

static bool still_has_a_writer(int fd)
{
    struct pollfd state = {.fd = fd};
    return fd >= 0 && poll(&state, 1, 0) == 0;
}

void output_abandon(struct output *output)
{
    for (int rank = 0; rank < output->rank_count; rank++) {
        for (struct stream *stream = output->streams[rank]; stream <= &output->streams[rank][ERR];
             stream++) {
            stream_drain(stream);
            if (!still_has_a_writer(stream->fd))
                continue;
            if (fork() == 0)
                copy_for_ever(stream->fd, stream->file >= 0 ? stream->file : stream->console);
            rw_close(&stream->fd);
        }
    }
}

void output_close(struct output *output)
{
    if (!output->streams)
        return;
    output_close_worker_fds(output);
    for (int which = OUT; which <= ERR; which++) {
        for (int rank = 0; rank < output->rank_count; rank++)
            stream_close(&output->streams[rank][which]);
        writer_close_file(output->filtered_files[which]);
    }
    rw_close(&output->epoll);
    free(output->streams);
    free(output->worker_fds);
    *output = (struct output){0};
}
