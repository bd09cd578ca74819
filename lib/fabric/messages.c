#include "fabric/messages.h"

#include <limits.h>
#include <stdlib.h>

static void code_port(struct rw_codec *codec, struct rw_fabric_port *port)
{
    rw_code_string(codec, &port->device);
    rw_code_int(codec, &port->number, 1, UINT8_MAX);
    rw_code_enum(codec, &port->state, RW_LINK_STATES);
    rw_code_bool(codec, &port->is_roce);
    rw_code_bool(codec, &port->selected);
    rw_code_int(codec, &port->speed, 0, INT_MAX);
    rw_code_int(codec, &port->mtu, 0, INT_MAX);
    rw_code_int(codec, &port->gid_count, port->state == RW_LINK_ACTIVE, RW_MAX_GIDS);
    for (int g = 0; g < port->gid_count; g++) {
        rw_code_int(codec, &port->gids[g].index, 0, INT_MAX);
        rw_code_address(codec, &port->gids[g].address);
    }
}

void rw_code_inventory(struct rw_codec *codec, struct rw_inventory *inventory)
{
    rw_code_enum(codec, &inventory->readiness, RW_READINESSES);
    rw_code_string(codec, &inventory->why);
    rw_code_bool(codec, &inventory->is_doubtful);
    for (int v = 0; v < RW_FABRIC_VARIABLES; v++) {
        rw_code_string(codec, &inventory->settings[v].value);
        rw_code_string(codec, &inventory->settings[v].origin);
    }
    rw_code_int(codec, &inventory->port_count, 0, RW_MAX_PORTS);
    if (!codec->output) {
        inventory->ports = rw_zeroed((size_t)inventory->port_count, sizeof *inventory->ports);
        codec->failed |= !inventory->ports;
    }
    for (int p = 0; p < inventory->port_count && !codec->failed; p++)
        code_port(codec, &inventory->ports[p]);
}

void rw_code_wave(struct rw_codec *codec, struct rw_wave *wave)
{
    rw_code_int(codec, &wave->count, 0, RW_MAX_TRIALS);
    rw_code_int(codec, &wave->timeout, 1, 60000);
    rw_code_bool(codec, &wave->measures);
}

void rw_code_qp_address(struct rw_codec *codec, struct rw_qp_address *address)
{
    rw_code_int(codec, &address->number, 0, (1 << 24) - 1);
    rw_code_int(codec, &address->lid, 0, UINT16_MAX);
    rw_code_int(codec, &address->mtu, 256, 4096);
    rw_code_bool(codec, &address->is_roce);
    rw_code_bytes(codec, address->gid, sizeof address->gid);
}

void rw_code_trial_result(struct rw_codec *codec, struct rw_trial_result *result)
{
    rw_code_enum(codec, &result->outcome, RW_TRIAL_OUTCOMES);
    rw_code_int(codec, &result->round_trip, 0, INT_MAX);
    rw_code_int(codec, &result->rate, 0, INT_MAX);
}

void rw_code_trial_start(struct rw_codec *codec, struct rw_trial_start *start,
                         const struct rw_inventory *inventory)
{
    rw_code_int(codec, &start->port, 0, inventory->port_count - 1);
    if (codec->failed)
        return;
    rw_code_int(codec, &start->gid, 0, inventory->ports[start->port].gid_count - 1);
    rw_code_id(codec, &start->nonce);
}

void rw_code_counter_rise(struct rw_codec *codec, struct rw_counter_rise *rise,
                          const struct rw_inventory *inventory)
{
    rw_code_int(codec, &rise->port, 0, inventory->port_count - 1);
    rw_code_string(codec, &rise->name);
    rw_code_int(codec, &rise->by, 1, INT_MAX);
}
