/* A host's addresses, each with what is known of its interface, and how it learns its own. */
#pragma once

#include <net/if.h>

#include "base/error.h"
#include "net/address.h"

#define RW_MAX_IFADDRS 4096

struct rw_ifaddr {
    char name[IF_NAMESIZE]; /* may be an alias, as in "eth0:1" */
    struct rw_address address;
    int prefix;
    int mtu;
    int speed;            /* in Mb/s; 0 if unknown, or made up by a virtual device */
    bool is_real;         /* hardware or on top of it, even if it has no speed, as in many a VM */
    bool running;         /* up, with a carrier */
    bool first;           /* the address that a library takes when given this name */
    bool first_of_family; /* the one that it takes if also told the family */
};

/* In the order of getifaddrs, which is the order in which every library searches. */
struct rw_ifaddrs {
    struct rw_ifaddr *at;
    int count;
};

/* Adds one at the end, and works out whether it is a first. */
bool rw_ifaddrs_add(struct rw_ifaddrs *ifaddrs, const struct rw_ifaddr *ifaddr);

/* A position, or -1. */
int rw_ifaddrs_find(const struct rw_ifaddrs *ifaddrs, const struct rw_address *address);

void rw_ifaddrs_free(struct rw_ifaddrs *ifaddrs);

/* Whether two names are of one interface, aliases aside. */
bool rw_same_interface(const char *a, const char *b);

/* The rest ask the kernel about this host. */

/* Everything but what rw_read_links adds. */
bool rw_read_ifaddrs(struct rw_ifaddrs *ifaddrs, rw_error *error);

/* MTU, speed and is_real. This asks each NIC's firmware, which a job on one host need not await. */
void rw_read_links(struct rw_ifaddrs *ifaddrs);

/* Speeds as a library sees them, which believes the 10 Gb/s of every veth and tunnel. */
void rw_read_claimed_speeds(struct rw_ifaddrs *ifaddrs);

struct rw_route {
    bool is_specific; /* on the link, or by a route that names its network */
    int ifaddr;       /* what a library would take from the interface that leads there, or -1 */
};

struct rw_route rw_route_to(const struct rw_ifaddrs *ifaddrs, const struct rw_address *target);

/* Whether an interface's first address is IPv4 at one call of getifaddrs and IPv6 at the next. */
bool rw_first_address_varies(const struct rw_ifaddrs *ifaddrs, const char *name);

/* Equal for processes that share a kernel and a network namespace, and so are one host. */
uint64_t rw_machine_id(const struct rw_ifaddrs *ifaddrs);

/* Whether this host's name resolves, promptly, to an address that the host can listen on. */
bool rw_host_name_is_usable(void);

/* This host's name, as one printable line: the kernel takes any bytes for one. */
void rw_read_host_name(char *name, size_t size);
