#include "fabric/relay.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/install.h"
#include "fabric/messages.h"

#define REAP_TIMEOUT RW_SECOND

void rw_fabric_relay_start(struct rw_fabric_relay *relay, const struct rw_env *env)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0) {
        relay->failure = errno;
        return;
    }
    char helper[PATH_MAX];
    rw_find_helper(helper);
    struct rw_spawn spec = {.path = helper,
                            .arguments = (char *[]){helper, (char *)"verbs", NULL},
                            .environment = rw_env_entries(env),
                            .streams = {pair[1], RW_STREAM_NULL, RW_STREAM_NULL},
                            .detach = RW_OWN_GROUP};
    relay->socket = pair[0];
    relay->is_open = rw_spawn(&spec, &relay->child);
    relay->failure = relay->is_open ? 0 : errno;
    close(pair[1]);
    if (!relay->is_open)
        close(pair[0]);
}

void rw_fabric_relay_stop(struct rw_fabric_relay *relay)
{
    if (relay->is_open)
        close(relay->socket);
    relay->is_open = false;
}

void rw_fabric_relay_free(struct rw_fabric_relay *relay)
{
    rw_fabric_relay_stop(relay);
    rw_child_reap(&relay->child, rw_now() + REAP_TIMEOUT);
}

void rw_fabric_relay_reap(struct rw_fabric_relay *relay)
{
    if (!relay->is_open && relay->child.pid && waitpid(relay->child.pid, NULL, WNOHANG) != 0)
        relay->child.pid = 0;
}

int rw_fabric_relay_fd(const struct rw_fabric_relay *relay)
{
    return relay->is_open ? relay->socket : -1;
}

static void tell_of_loss(struct rw_fabric_relay *relay, struct rw_buffer *answer)
{
    char text[160] = "rankwire-probe ended without a word, which a fault in libibverbs can cause";
    const char *why = text;
    if (relay->failure)
        snprintf(text, sizeof text, "rankwire-probe could not be started (%s)",
                 strerror(relay->failure));
    struct rw_codec codec = rw_message_writer(answer, RW_FABRIC_UNABLE);
    rw_code_string(&codec, &why);
    rw_fabric_relay_stop(relay);
}

/* It answers each message before it gets the next, so its socket is never full. If it has gone, it
 * may have left word why, which is read in the usual way. */
void rw_fabric_relay_pass(struct rw_fabric_relay *relay, struct rw_span message,
                          struct rw_buffer *answer)
{
    if (!relay->is_open)
        tell_of_loss(relay, answer);
    else if (message.length > 0)
        send(relay->socket, message.start, message.length, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void rw_fabric_relay_read(struct rw_fabric_relay *relay, struct rw_buffer *answer)
{
    if (!relay->is_open)
        return;
    ssize_t length = recv(relay->socket, NULL, 0, MSG_DONTWAIT | MSG_PEEK | MSG_TRUNC);
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    char *packet = length > 0 ? rw_buffer_extend(answer, (size_t)length) : NULL;
    if (!packet || recv(relay->socket, packet, (size_t)length, MSG_DONTWAIT) != length)
        tell_of_loss(relay, answer);
}
