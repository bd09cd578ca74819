#include "attach/ranks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/syscalls.h"
#include "common/say.h"
#include "net/socket.h"
#include "system/local_socket.h"
#include "system/processes.h"

/* A caller speaks as soon as it has connected. */
#define CALL_TIMEOUT RW_SECOND
#define LONGEST_CALL (64 << 10)
#define MOST_CALLS_AT_ONCE 64

/* Each report of a rank wakes the watcher, which is too often to look at them all. */
#define STREAM_INTERVAL (250 * RW_MS)

static void await_input_on(const struct ranks *ranks, int fd)
{
    epoll_ctl(ranks->events, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
}

void ranks_open(struct ranks *ranks, int listener, int size)
{
    size_t count = (size_t)size;
    *ranks = (struct ranks){listener,
                            epoll_create1(EPOLL_CLOEXEC),
                            size,
                            .workers = must(rw_zeroed(count, sizeof *ranks->workers)),
                            .plan.ranks = must(rw_zeroed(count, sizeof *ranks->plan.ranks)),
                            .handles = must(rw_zeroed(count, sizeof *ranks->handles))};
    fcntl(listener, F_SETFL, O_NONBLOCK);
    await_input_on(ranks, listener);
}

static void forget_place(rw_rank *rank)
{
    free(rank->cpus_text);
    free(rank->bound_text);
    rw_strings_free(&rank->nics);
}

void ranks_close(struct ranks *ranks)
{
    rw_close(&ranks->listener);
    rw_close(&ranks->events);
    for (int i = 0; i < ranks->count; i++)
        forget_place(&ranks->plan.ranks[i]);
    free(ranks->workers);
    free(ranks->plan.ranks);
    free(ranks->handles);
}

/* Their coming */

static char *copy_or_null(const char *text)
{
    return *text ? must(strdup(text)) : NULL;
}

static void read_place(const json_t *call, rw_rank *rank)
{
    *rank =
        (rw_rank){rw_json_int(call, "rank"), .cpus_text = copy_or_null(rw_json_text(call, "cpus")),
                  .bound_text = copy_or_null(rw_json_text(call, "bound"))};
    rw_copy_printable(rank->device, sizeof rank->device, rw_json_text(call, "device"));
    const json_t *nic;
    size_t i;
    json_array_foreach(json_object_get(call, "nics"), i, nic)
        if (json_is_string(nic))
            rw_strings_add(&rank->nics, "%s", json_string_value(nic));
}

/* A rank's place is free again once it has ended, for the next program of a job script. Returns
 * its index, or -1. */
static int make_room(struct ranks *ranks, int number)
{
    int at = 0;
    while (at < ranks->count && ranks->plan.ranks[at].rank < number)
        at++;
    if (at < ranks->count && ranks->plan.ranks[at].rank == number) {
        if (ranks->workers[at].exited)
            forget_place(&ranks->plan.ranks[at]);
        return ranks->workers[at].exited ? at : -1;
    }
    if (ranks_have_all_come(ranks))
        return -1;
    for (int i = ranks->count++; i > at; i--) {
        ranks->workers[i] = ranks->workers[i - 1];
        ranks->plan.ranks[i] = ranks->plan.ranks[i - 1];
        ranks->handles[i] = ranks->handles[i - 1];
    }
    return at;
}

/* The pid is 0 for a rank in another container, which we could neither look at nor outlast. */
static bool attach(struct ranks *ranks, const json_t *call, pid_t pid, int stream)
{
    int at = pid > 0 && !ranks->is_stopping ? make_room(ranks, rw_json_int(call, "rank")) : -1;
    if (at < 0)
        return false;
    read_place(call, &ranks->plan.ranks[at]);
    ranks->workers[at] = (struct worker){pid, .end = RANK_FINISHED, .status = RW_UNKNOWN};
    ranks->handles[at] =
        (struct handles){(int)syscall(SYS_pidfd_open, pid, 0), {stream, STDERR_FILENO}};
    await_input_on(ranks, ranks->handles[at].process);
    ranks->alive++;
    return true;
}

static void note_store(struct ranks *ranks, json_t *address)
{
    const char *host;
    if (json_unpack(address, "[s i]", &host, &ranks->store_port) != 0)
        return;
    rw_copy_text(ranks->store_host, sizeof ranks->store_host, host);
    ranks->has_store_news = true;
}

/* gVisor has named the asker as the peer of every socket. There the rank's own word must do. */
static pid_t pid_of(int caller, const json_t *call)
{
    pid_t peer = local_socket_peer(caller);
    return peer == getpid() ? rw_json_int(call, "pid") : peer;
}

static void take_call(struct ranks *ranks, int caller)
{
    char text[LONGEST_CALL];
    int stream;
    if (!rw_is_ready(caller, POLLIN, rw_now() + CALL_TIMEOUT))
        return;
    ssize_t size = local_socket_receive_file(caller, text, sizeof text, &stream);
    json_auto_t *call = json_loadb(text, (size_t)RW_MAX(size, 0), 0, NULL);
    note_store(ranks, json_object_get(call, "store"));
    if (!json_object_get(call, "rank") || !attach(ranks, call, pid_of(caller, call), stream))
        rw_close(&stream);
}

/* Their end */

static bool has_ended(const struct ranks *ranks, int at)
{
    int64_t stat[STAT_FIELDS];
    if (ranks->handles[at].process >= 0)
        return rw_is_ready(ranks->handles[at].process, POLLIN, 0);
    return !process_read_stat(ranks->workers[at].pid, stat) || stat[STAT_STATE] == 'Z';
}

static void note_ends(struct ranks *ranks)
{
    for (int i = 0; i < ranks->count; i++) {
        if (ranks->workers[i].exited || !has_ended(ranks, i))
            continue;
        ranks->workers[i].exited = true;
        ranks->alive--;
        /* A helper that has yet to exec has a copy, which would keep it in the set. */
        epoll_ctl(ranks->events, EPOLL_CTL_DEL, ranks->handles[i].process, NULL);
        rw_close(&ranks->handles[i].process);
        rw_close(&ranks->handles[i].stream.fd);
    }
}

/* Their standard error */

static void follow_streams(struct ranks *ranks)
{
    if (rw_now() < ranks->next_look)
        return;
    ranks->next_look = rw_now() + STREAM_INTERVAL;
    for (int i = 0; i < ranks->count; i++)
        rank_stream_follow(&ranks->handles[i].stream, ranks->workers[i].pid);
}

/* Standard output is /dev/null. */
static void choose_stream(const struct ranks *ranks)
{
    int stream = STDOUT_FILENO;
    for (int i = ranks->count; i-- > 0;)
        if (ranks->handles[i].stream.fd >= 0)
            stream = ranks->handles[i].stream.fd;
    dup2(stream, STDERR_FILENO);
}

void ranks_advance(struct ranks *ranks)
{
    note_ends(ranks);
    for (int i = 0; i < MOST_CALLS_AT_ONCE; i++) {
        RW_AUTO(rw_close) int caller = local_socket_accept(ranks->listener);
        if (caller >= 0)
            take_call(ranks, caller);
        else if (errno != EACCES)
            break;
    }
    follow_streams(ranks);
    choose_stream(ranks);
}

void ranks_signal(struct ranks *ranks, int signal)
{
    ranks->is_stopping = true;
    for (int i = 0; i < ranks->count; i++) {
        if (ranks->handles[i].process >= 0)
            syscall(SYS_pidfd_send_signal, ranks->handles[i].process, signal, NULL, 0);
        else if (!ranks->workers[i].exited)
            kill(ranks->workers[i].pid, signal);
    }
}
