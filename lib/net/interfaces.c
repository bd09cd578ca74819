#include "net/interfaces.h"

#include <ifaddrs.h>
#include <limits.h>
#include <linux/ethtool.h>
#include <linux/magic.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/file.h"
#include "base/string_list.h"
#include "net/resolve.h"
#include "net/socket.h"

/* A service proxy may put thousands on one interface, and no library looks past the first. */
#define MAX_ADDRESSES_PER_INTERFACE 16

#define HOST_NAME_TIMEOUT (500 * RW_MS)

bool rw_ifaddrs_add(struct rw_ifaddrs *ifaddrs, const struct rw_ifaddr *ifaddr)
{
    struct rw_ifaddr *at = reallocarray(ifaddrs->at, (size_t)ifaddrs->count + 1, sizeof *at);
    if (!at)
        return false;
    ifaddrs->at = at;
    struct rw_ifaddr *added = &at[ifaddrs->count++];
    *added = *ifaddr;
    added->first = added->first_of_family = true;
    for (const struct rw_ifaddr *earlier = at; earlier < added; earlier++) {
        if (strcmp(earlier->name, added->name) == 0) {
            added->first = false;
            added->first_of_family &= earlier->address.family != added->address.family;
        }
    }
    return true;
}

int rw_ifaddrs_find(const struct rw_ifaddrs *ifaddrs, const struct rw_address *address)
{
    for (int i = 0; i < ifaddrs->count; i++)
        if (rw_address_equal(&ifaddrs->at[i].address, address))
            return i;
    return -1;
}

void rw_ifaddrs_free(struct rw_ifaddrs *ifaddrs)
{
    free(ifaddrs->at);
    *ifaddrs = (struct rw_ifaddrs){0};
}

bool rw_same_interface(const char *a, const char *b)
{
    size_t length = strcspn(a, ":");
    return length == strcspn(b, ":") && strncmp(a, b, length) == 0;
}

static int prefix_of(const struct sockaddr *netmask)
{
    struct rw_address mask = rw_address_from(netmask);
    int bits = 0;
    for (size_t i = 0; i < rw_address_size(&mask); i++)
        bits += __builtin_popcount(mask.bytes[i]);
    return bits;
}

static bool has_room_for(const struct rw_ifaddrs *ifaddrs, const struct rw_ifaddr *next)
{
    if (ifaddrs->count < MAX_ADDRESSES_PER_INTERFACE)
        return true;
    const struct rw_ifaddr *back = &ifaddrs->at[ifaddrs->count - MAX_ADDRESSES_PER_INTERFACE];
    bool same_run =
        strcmp(back->name, next->name) == 0 && back->address.family == next->address.family;
    return !same_run && ifaddrs->count < RW_MAX_IFADDRS;
}

static bool add_family(struct rw_ifaddrs *ifaddrs, const struct ifaddrs *all, int family)
{
    bool added = true;
    for (const struct ifaddrs *one = all; one && added; one = one->ifa_next) {
        struct rw_ifaddr ifaddr = {.address = rw_address_from(one->ifa_addr),
                                   .prefix = prefix_of(one->ifa_netmask),
                                   .running = (one->ifa_flags & IFF_RUNNING) != 0};
        rw_copy_text(ifaddr.name, sizeof ifaddr.name, one->ifa_name);
        if (ifaddr.address.family == family && has_room_for(ifaddrs, &ifaddr))
            added = rw_ifaddrs_add(ifaddrs, &ifaddr);
    }
    return added;
}

/* In Linux's order. gVisor lists the families in another at each call. */
bool rw_read_ifaddrs(struct rw_ifaddrs *ifaddrs, rw_error *error)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return rw_fail_errno(error, "cannot list the network interfaces");
    bool added = add_family(ifaddrs, all, AF_INET) && add_family(ifaddrs, all, AF_INET6);
    freeifaddrs(all);
    return added || rw_fail_memory(error);
}

/* By ioctl, because /sys may be that of another network namespace. */
static bool ask_ethtool(int fd, const char *name, void *question)
{
    struct ifreq request = {.ifr_data = question};
    rw_copy_text(request.ifr_name, sizeof request.ifr_name, name);
    return ioctl(fd, SIOCETHTOOL, &request) == 0;
}

/* Tunnels, veths and bridges all claim 10 Gb/s, whatever lies under them: believed, a VPN would
 * beat the gigabit port that carries it. Believe hardware, and drivers that pass its speed up. */
static bool has_true_speed(int fd, const char *name)
{
    static const char *const stacked[] = {"bonding", "team", "802.1Q", "macvlan", "ipvlan", NULL};
    struct ethtool_drvinfo info = {.cmd = ETHTOOL_GDRVINFO};
    return ask_ethtool(fd, name, &info) &&
           (rw_starts_with_any(info.driver, stacked) || strpbrk(info.bus_info, "0123456789"));
}

static int claimed_speed_of(int fd, const char *name)
{
    struct ethtool_cmd link = {.cmd = ETHTOOL_GSET};
    if (!ask_ethtool(fd, name, &link))
        return 0;
    uint32_t speed = (uint32_t)link.speed_hi << 16 | link.speed;
    return speed > INT_MAX || speed == UINT16_MAX ? 0 : (int)speed;
}

static int mtu_of(int fd, const char *name)
{
    struct ifreq request = {0};
    rw_copy_text(request.ifr_name, sizeof request.ifr_name, name);
    return ioctl(fd, SIOCGIFMTU, &request) == 0 ? request.ifr_mtu : 0;
}

void rw_read_links(struct rw_ifaddrs *ifaddrs)
{
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    for (int i = 0; i < ifaddrs->count; i++) {
        struct rw_ifaddr *ifaddr = &ifaddrs->at[i];
        if (ifaddr->first_of_family && !rw_is_ipv6_link_local(&ifaddr->address)) {
            ifaddr->mtu = mtu_of(fd, ifaddr->name);
            ifaddr->is_real = has_true_speed(fd, ifaddr->name);
            ifaddr->speed = ifaddr->is_real ? claimed_speed_of(fd, ifaddr->name) : 0;
        }
    }
    rw_close(&fd);
}

void rw_read_claimed_speeds(struct rw_ifaddrs *ifaddrs)
{
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    for (int i = 0; i < ifaddrs->count; i++)
        ifaddrs->at[i].speed = claimed_speed_of(fd, ifaddrs->at[i].name);
    rw_close(&fd);
}

/* 0 where the file is not the namespace's own: gVisor has given it a new inode at each look. */
static ino_t network_namespace(void)
{
    static const char path[] = "/proc/self/ns/net";
    struct statfs system;
    struct stat file;
    return statfs(path, &system) == 0 && system.f_type == NSFS_MAGIC && stat(path, &file) == 0
               ? file.st_ino
               : 0;
}

uint64_t rw_machine_id(const struct rw_ifaddrs *ifaddrs)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer boot = {0};
    ino_t namespace = network_namespace();
    rw_read_file("/proc/sys/kernel/random/boot_id", 64, &boot);
    uint64_t id = rw_hash(RW_HASH_SEED, boot.data, boot.length);
    id = rw_hash(id, &namespace, sizeof namespace);
    /* Virtual machines restored from one snapshot agree on both, but not on their addresses.
     * Those are summed, since gVisor lists them in a random order. */
    for (int i = 0; i < ifaddrs->count; i++) {
        const struct rw_address *address = &ifaddrs->at[i].address;
        if (!rw_is_ipv6_link_local(address))
            id += rw_hash(RW_HASH_SEED, address->bytes, rw_address_size(address));
    }
    return id;
}

/* It gives a fixed date for its build. */
static bool is_gvisor(void)
{
    struct utsname system = {0};
    uname(&system);
    return strstr(system.version, "Sun Jan 10 15:06:54 PST 2016") ||
           strstr(system.release, "gvisor");
}

bool rw_first_address_varies(const struct rw_ifaddrs *ifaddrs, const char *name)
{
    int families = 0;
    for (int i = 0; i < ifaddrs->count; i++)
        families += ifaddrs->at[i].first_of_family && strcmp(ifaddrs->at[i].name, name) == 0;
    return families > 1 && is_gvisor();
}

void rw_read_host_name(char *name, size_t size)
{
    struct utsname system = {0};
    uname(&system);
    rw_copy_printable(name, size, system.nodename);
}

bool rw_host_name_is_usable(void)
{
    char name[HOST_NAME_MAX + 1] = "";
    struct rw_resolved answer;
    if (gethostname(name, sizeof name - 1) != 0 ||
        !rw_resolve(name, rw_now() + HOST_NAME_TIMEOUT, &answer))
        return false;
    for (size_t i = 0; i < answer.count; i++)
        if (rw_is_own_address(&answer.addresses[i]))
            return true;
    return false;
}
