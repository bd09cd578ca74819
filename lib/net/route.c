/* Asks this host's routing table how it would reach an address. No packet is sent. */
#include "net/interfaces.h"

#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/file.h"
#include "net/socket.h"

struct answer {
    bool is_default;
    unsigned interface;
};

static struct answer read_answer(struct nlmsghdr *message, ssize_t length)
{
    struct answer answer = {0};
    if (length < (ssize_t)NLMSG_SPACE(sizeof(struct rtmsg)) || !NLMSG_OK(message, (size_t)length) ||
        message->nlmsg_type != RTM_NEWROUTE)
        return answer;
    struct rtmsg *route = NLMSG_DATA(message);
    long left = (int)RTM_PAYLOAD(message);
    for (struct rtattr *at = RTM_RTA(route); RTA_OK(at, left); at = RTA_NEXT(at, left))
        if (at->rta_type == RTA_OIF && RTA_PAYLOAD(at) == sizeof answer.interface)
            memcpy(&answer.interface, RTA_DATA(at), sizeof answer.interface);
    answer.is_default = route->rtm_dst_len == 0;
    return answer;
}

static struct answer ask_kernel(int kernel, const struct rw_address *target, unsigned flags)
{
    size_t size = rw_address_size(target);
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr attribute;
        uint8_t destination[sizeof target->bytes];
    } question = {
        .header.nlmsg_len = (uint32_t)NLMSG_LENGTH(sizeof question.route + RTA_LENGTH(size)),
        .header.nlmsg_type = RTM_GETROUTE,
        .header.nlmsg_flags = NLM_F_REQUEST,
        .route.rtm_family = (uint8_t)target->family,
        .route.rtm_dst_len = (uint8_t)(8 * size),
        .route.rtm_flags = flags,
        .attribute = {.rta_len = (uint16_t)RTA_LENGTH(size), .rta_type = RTA_DST},
    };
    memcpy(question.destination, target->bytes, size);
    if (send(kernel, &question, question.header.nlmsg_len, 0) < 0)
        return (struct answer){0};

    /* The kernel answers within the send, so there is nothing to wait for. */
    union {
        struct nlmsghdr header;
        char room[8192];
    } reply;
    return read_answer(&reply.header, recv(kernel, &reply, sizeof reply, 0));
}

/* The address that a socket would send from, or none if there is no route. */
static struct rw_address source_for(int fd, const struct rw_address *target)
{
    enum { ANY_PORT = 9 };
    union rw_sockaddr peer;
    socklen_t size = rw_address_to(target, ANY_PORT, &peer);
    return connect(fd, &peer.any, size) == 0 ? rw_local_end(fd).address : (struct rw_address){0};
}

static int ifaddr_on(const struct rw_ifaddrs *ifaddrs, const char *name, int family)
{
    for (int i = 0; i < ifaddrs->count; i++) {
        const struct rw_ifaddr *ifaddr = &ifaddrs->at[i];
        if (rw_same_interface(ifaddr->name, name) && ifaddr->address.family == family &&
            !rw_is_ipv6_link_local(&ifaddr->address))
            return i;
    }
    return -1;
}

static struct rw_route look_up(int fd, int kernel, const struct rw_ifaddrs *ifaddrs,
                               const struct rw_address *target)
{
    struct rw_address source = source_for(fd, target);
    if (!source.family)
        return (struct rw_route){false, -1};
    if (rw_address_equal(&source, target) || rw_ifaddrs_find(ifaddrs, target) >= 0)
        return (struct rw_route){false, rw_ifaddrs_find(ifaddrs, target)};

    struct ifreq exit = {.ifr_ifindex = (int)ask_kernel(kernel, target, 0).interface};
    ioctl(fd, SIOCGIFNAME, &exit);
    int ifaddr = ifaddr_on(ifaddrs, exit.ifr_name, target->family);
    /* An unnumbered link borrows its address from another interface. And some sandboxes answer no
     * questions about routes. */
    int lender = rw_ifaddrs_find(ifaddrs, &source);
    if (ifaddr < 0 && lender >= 0)
        ifaddr = ifaddr_on(ifaddrs, ifaddrs->at[lender].name, target->family);
    bool is_specific = ifaddr >= 0 && !ask_kernel(kernel, target, RTM_F_FIB_MATCH).is_default;
    return (struct rw_route){is_specific, ifaddr};
}

struct rw_route rw_route_to(const struct rw_ifaddrs *ifaddrs, const struct rw_address *target)
{
    RW_AUTO(rw_close) int fd = socket(target->family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    RW_AUTO(rw_close)
    int kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
    return look_up(fd, kernel, ifaddrs, target);
}
