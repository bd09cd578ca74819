#include "serve.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "parallel.h"
#include "wave.h"

#define MALFORMED "the leader's message was malformed"

static void free_one(void *context, int position)
{
    struct wave *wave = context;
    free_trial(wave->trials[position]);
    wave->trials[position] = NULL;
}

static void create_one(void *context, int position)
{
    struct wave *wave = context;
    struct trial *trial = wave->trials[position];
    *trial->mailbox = (struct mailbox){
        .sent = {trial->nonce, (uintptr_t)pinned.filler, trial->port->device->mr->rkey}};
    create_queue_pair(trial, wave->host);
}

/* The first trial on each device registers the memory for all. */
static void register_one(void *context, int position)
{
    struct wave *wave = context;
    struct device *device = &wave->host->devices[position];
    for (int t = 0; t < wave->plan.count && !device->mr; t++) {
        if (wave->trials[t]->port->device != device)
            continue;
        device->mr = register_memory(device, &pinned, sizeof pinned);
        check_call(wave->trials[t], device->pd ? "ibv_reg_mr" : "ibv_alloc_pd",
                   device->mr ? 0 : -1);
        return;
    }
}

static bool read_trials(struct wave *wave, struct rw_codec *request, rw_error *error)
{
    rw_code_wave(request, &wave->plan);
    for (int t = 0; t < wave->plan.count && !request->failed; t++) {
        struct rw_trial_start start = {0};
        rw_code_trial_start(request, &start, &wave->host->inventory);
        if (request->failed)
            break;
        if (!(wave->trials[t] = rw_zeroed(1, sizeof *wave->trials[t])))
            return rw_fail_memory(error);
        *wave->trials[t] = (struct trial){.port = wave->host->ports[start.port],
                                          .gid = start.gid,
                                          .nonce = start.nonce,
                                          .mailbox = &pinned.mailboxes[t]};
    }
    return !request->failed || rw_fail(error, MALFORMED);
}

static bool on_open(struct wave *wave, struct rw_codec *request, struct rw_buffer *answer,
                    rw_error *error)
{
    side_by_side(wave->plan.count, free_one, wave);
    if (!read_trials(wave, request, error))
        return false;
    side_by_side(wave->host->device_count, register_one, wave);
    if (!check_trials(wave, error))
        return false;
    side_by_side(wave->plan.count, create_one, wave);
    if (!check_trials(wave, error))
        return false;
    struct rw_codec codec = rw_message_writer(answer, RW_FABRIC_OPENED);
    for (int t = 0; t < wave->plan.count; t++) {
        struct rw_qp_address address = address_of(wave->trials[t]);
        rw_code_qp_address(&codec, &address);
    }
    return true;
}

static bool on_connect(struct wave *wave, struct rw_codec *request, struct rw_buffer *answer,
                       rw_error *error)
{
    for (int t = 0; t < wave->plan.count; t++)
        rw_code_qp_address(request, &wave->trials[t]->peer);
    if (request->failed)
        return rw_fail(error, MALFORMED);
    rw_message_writer(answer, RW_FABRIC_CONNECTED);
    return connect_wave(wave, error);
}

static void write_results(const struct wave *wave, struct rw_codec *codec)
{
    for (int t = 0; t < wave->plan.count; t++) {
        struct rw_trial_result left_behind = {.outcome = RW_NOT_CONNECTED};
        rw_code_trial_result(codec, wave->trials[t] ? &wave->trials[t]->result : &left_behind);
    }
}

static bool on_send(struct wave *wave, struct rw_buffer *answer, rw_error *error)
{
    struct rw_codec codec = rw_message_writer(answer, RW_FABRIC_RESULTS);
    struct counters before;
    if (!exchange_messages(wave, error))
        return false;
    if (!wave->plan.measures) {
        write_results(wave, &codec);
        return true;
    }
    read_counters(wave, &before);
    for (int t = 0; t < wave->plan.count; t++)
        if (wave->trials[t])
            measure_trial(wave->trials[t]);
    write_results(wave, &codec);
    write_rises(wave, &before, &codec);
    return true;
}

/* OPEN may come at any time. Gives the other kind that may come next. */
static enum rw_fabric_message obey(struct wave *wave, struct rw_span message,
                                   enum rw_fabric_message expected, struct rw_buffer *answer)
{
    struct rw_codec request = rw_reader(message);
    enum rw_fabric_message kind = rw_read_kind(&request, RW_FABRIC_MESSAGES);
    rw_error error = rw_words("the leader's message came out of turn");
    if (kind == RW_FABRIC_OPEN) {
        if (on_open(wave, &request, answer, &error))
            return RW_FABRIC_CONNECT;
    } else if (kind == expected && kind == RW_FABRIC_CONNECT) {
        if (on_connect(wave, &request, answer, &error))
            return RW_FABRIC_SEND;
    } else if (kind == expected && on_send(wave, answer, &error)) {
        return RW_FABRIC_OPEN;
    }
    struct rw_codec codec = rw_message_writer(answer, RW_FABRIC_UNABLE);
    rw_code_string(&codec, &(const char *){error.text});
    return RW_FABRIC_OPEN;
}

static bool tell(const struct rw_buffer *message)
{
    return !message->failed &&
           TEMP_FAILURE_RETRY(send(STDIN_FILENO, message->data, message->length, MSG_NOSIGNAL)) > 0;
}

/* It polls first, since the socket may have been made not to block. */
static ssize_t hear(char *message, size_t size)
{
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, -1));
    return TEMP_FAILURE_RETRY(recv(STDIN_FILENO, message, size, 0));
}

/* The main thread may be measuring, or stuck in a driver. */
static void *leave_on_hang_up(void *unused)
{
    (void)unused;
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLRDHUP}, 1, -1));
    _exit(0);
}

/* A wave may have a thousand threads, and many a cluster sets 'ulimit -s' to a gigabyte. */
static void shrink_stacks(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 2 << 20);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

void serve_verbs(void)
{
    static struct host host;
    static struct wave wave = {.host = &host};
    static char message[RW_MAX_FABRIC_MESSAGE];
    RW_AUTO(rw_buffer_free) struct rw_buffer answer = {0};
    rw_error ignored;
    shrink_stacks();
    start_detached("hang-up", leave_on_hang_up, NULL, &ignored);

    take_inventory(&host);
    struct rw_codec codec = rw_message_writer(&answer, RW_FABRIC_INVENTORY);
    rw_code_inventory(&codec, &host.inventory);
    enum rw_fabric_message expected = RW_FABRIC_OPEN;
    for (ssize_t size; tell(&answer) && (size = hear(message, sizeof message)) > 0;)
        expected = obey(&wave, (struct rw_span){message, (size_t)size}, expected, &answer);
}
