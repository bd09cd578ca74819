#include "proof/messages.h"

#include <limits.h>
#include <stdlib.h>

static void code_ifaddr(struct rw_codec *codec, struct rw_ifaddr *ifaddr)
{
    rw_code_bytes(codec, ifaddr->name, sizeof ifaddr->name - 1); /* The last stays a NUL. */
    rw_code_address(codec, &ifaddr->address);
    rw_code_int(codec, &ifaddr->prefix, 0, 128);
    rw_code_int(codec, &ifaddr->mtu, 0, INT_MAX);
    rw_code_int(codec, &ifaddr->speed, 0, INT_MAX);
    rw_code_bool(codec, &ifaddr->is_real);
    rw_code_bool(codec, &ifaddr->running);
    rw_code_bool(codec, &ifaddr->first);
    rw_code_bool(codec, &ifaddr->first_of_family);
}

/* Makes room for what is about to be read. When writing, gives back the array as it is. */
static void *array_for(struct rw_codec *codec, void *array, int count, size_t size)
{
    if (codec->output)
        return array;
    free(array);
    array = calloc((size_t)RW_MAX(count, 1), size);
    codec->failed |= !array;
    return array;
}

void rw_code_facts(struct rw_codec *codec, struct rw_host *host)
{
    rw_code_string(codec, &host->name);
    rw_code_id(codec, &host->machine);
    rw_code_enum(codec, &host->backend, RW_LIBRARIES);
    rw_code_enum(codec, &host->engine, RW_LIBRARIES);
    rw_code_bool(codec, &host->skips_proof);
    rw_code_enum(codec, &host->verbs, RW_VERBS_ROLES);
    rw_code_address(codec, &host->control);
    for (enum rw_library library = 0; library < RW_LIBRARIES; library++) {
        rw_code_string(codec, &host->settings[library].value);
        rw_code_string(codec, &host->settings[library].origin);
        rw_code_int(codec, &host->settings[library].family, 0, AF_INET6);
        rw_code_string(codec, &host->doubts[library]);
    }
    struct rw_ifaddrs *ifaddrs = &host->ifaddrs;
    rw_code_int(codec, &ifaddrs->count, 0, RW_MAX_IFADDRS);
    ifaddrs->at = array_for(codec, ifaddrs->at, ifaddrs->count, sizeof *ifaddrs->at);
    for (int i = 0; i < ifaddrs->count && !codec->failed; i++)
        code_ifaddr(codec, &ifaddrs->at[i]);
}

void rw_code_anchors(struct rw_codec *codec, struct rw_anchors_message *anchors)
{
    rw_code_id(codec, &anchors->nonce);
    rw_code_int(codec, &anchors->host, 0, RW_MAX_HOSTS);
    rw_code_int(codec, &anchors->count, 0, RW_MAX_ANCHORS);
    for (int i = 0; i < anchors->count; i++)
        rw_code_address(codec, &anchors->addresses[i]);
}

void rw_code_routes(struct rw_codec *codec, struct rw_host *host, int anchor_count)
{
    rw_code_int(codec, &host->probe_port, 1, UINT16_MAX);
    host->routes = array_for(codec, host->routes, anchor_count, sizeof *host->routes);
    for (int i = 0; i < anchor_count && !codec->failed; i++) {
        rw_code_bool(codec, &host->routes[i].is_specific);
        rw_code_int(codec, &host->routes[i].ifaddr, -1, host->ifaddrs.count - 1);
    }
}

void rw_code_far_end(struct rw_codec *codec, struct rw_target *target)
{
    rw_code_int(codec, &target->path, 0, RW_MAX_ANCHORS - 1);
    rw_code_int(codec, &target->peer, 0, RW_MAX_HOSTS);
    rw_code_address(codec, &target->address);
    rw_code_int(codec, &target->port, 1, UINT16_MAX);
}

bool rw_code_target(struct rw_codec *codec, struct rw_target *target, int ifaddr_count)
{
    rw_code_far_end(codec, target);
    rw_code_int(codec, &target->ifaddr, 0, ifaddr_count - 1);
    return !codec->failed;
}

/* The leader knows whom a report is from. */
void rw_code_report(struct rw_codec *codec, struct rw_report *report, int host_count,
                    int ifaddr_count)
{
    rw_code_int(codec, &report->path, 0, RW_MAX_ANCHORS - 1);
    rw_code_enum(codec, &report->failure.fault, RW_FAULTS);
    rw_code_int(codec, &report->failure.to, 0, host_count - 1);
    rw_code_int(codec, &report->failure.detail, 0, INT_MAX);
    rw_code_int(codec, &report->detour.to, 0, host_count - 1);
    rw_code_int(codec, &report->detour.ifaddr, -1, ifaddr_count - 1);
}

void rw_code_reading(struct rw_codec *codec, struct rw_reading *reading)
{
    rw_code_int(codec, &reading->rate, 0, INT_MAX);
    rw_code_int(codec, &reading->round_trip, 0, INT_MAX);
    rw_code_int(codec, &reading->mtu, 0, INT_MAX);
}

static void code_selection(struct rw_codec *codec, struct rw_selection *selection, int ifaddr_count)
{
    rw_code_int(codec, &selection->count, 0, RW_MAX_SELECTED);
    for (int i = 0; i < selection->count; i++)
        rw_code_int(codec, &selection->at[i], 0, ifaddr_count - 1);
}

void rw_code_decision(struct rw_codec *codec, struct rw_decision *decision, int ifaddr_count)
{
    rw_code_bool(codec, &decision->one_machine);
    rw_code_int(codec, &decision->assignment.main, -1, ifaddr_count - 1);
    for (enum rw_library library = 0; library < RW_LIBRARIES; library++)
        code_selection(codec, &decision->assignment.of[library], ifaddr_count);
    code_selection(codec, &decision->assignment.ucx, ifaddr_count);
    rw_code_string(codec, &decision->summary);
    rw_code_span(codec, &decision->warnings);
    rw_code_span(codec, &decision->fabric_variables);
}
