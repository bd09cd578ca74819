#include "fabric_world.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "env/nccl_list.h"
#include "fabric/explain.h"

enum { SHARED_SUBNET, LINK_LOCAL };

static void add_port(struct fake_port *port, int host, int rail)
{
    snprintf(port->device, sizeof port->device, "mlx5_%d", rail);
    port->facts = (struct rw_fabric_port){
        port->device,
        1,
        RW_LINK_ACTIVE,
        .is_roce = true,
        .selected = true,
        .speed = 400000,
        .mtu = 4096,
        .gid_count = 2,
        .gids = {{3,
                  {.family = AF_INET,
                   .bytes = {10, (uint8_t)rail, (uint8_t)(host >> 8), (uint8_t)host}}},
                 {1, {.family = AF_INET6, .bytes = {0xfe, 0x80}}}}};
    port->wire = rail;
    port->subnets[0] = SHARED_SUBNET;
    port->subnets[1] = LINK_LOCAL;
    port->rate = 390000;
}

struct fake_fabric fake_fabric_new(int host_count, int rails, bool crosses)
{
    struct fake_fabric fabric = {calloc((size_t)host_count, sizeof *fabric.hosts), host_count,
                                 .crossing_wires = crosses ? rails : 0};
    for (int h = 0; h < host_count; h++) {
        struct fake_host *host = &fabric.hosts[h];
        snprintf(host->name, sizeof host->name, "n%d", h);
        host->machine = (uint64_t)h;
        host->inventory = (struct rw_inventory){RW_READY, .port_count = rails};
        host->ports = calloc((size_t)rails, sizeof *host->ports);
        for (int p = 0; p < rails; p++)
            add_port(&host->ports[p], h, p);
    }
    return fabric;
}

void fake_fabric_free(struct fake_fabric *fabric)
{
    for (int h = 0; h < fabric->host_count; h++)
        free(fabric->hosts[h].ports);
    free(fabric->hosts);
    rw_fabric_leader_free(fabric->leader);
    rw_buffer_free(&fabric->words);
}

void fake_spoil_gid(struct fake_port *port)
{
    struct rw_gid *gids = port->facts.gids;
    port->facts.gid_count = 3;
    gids[2] = gids[1];
    gids[1] = (struct rw_gid){5, gids[0].address};
    gids[0].address.bytes[0] = 172;
    memcpy(port->subnets, (int[]){NOWHERE, SHARED_SUBNET, LINK_LOCAL}, 3 * sizeof(int));
}

void fake_set(struct fake_host *host, enum rw_fabric_variable variable, const char *value)
{
    host->inventory.settings[variable] = (struct rw_fabric_setting){value, "in the environment"};
    struct rw_nccl_list list = rw_nccl_list_parse(value, RW_NCCL_MAX_HCAS);
    for (int p = 0; variable == RW_IB_HCA && p < host->inventory.port_count; p++)
        host->ports[p].facts.selected = rw_nccl_list_takes(&list, host->ports[p].device, 1);
}

enum rw_trial_outcome fake_reach(const struct fake_fabric *fabric, int host, int port, int gid,
                                 int peer, int peer_port, int peer_gid)
{
    const struct fake_port *a = &fabric->hosts[host].ports[port];
    const struct fake_port *b = &fabric->hosts[peer].ports[peer_port];
    int subnet = a->subnets[gid];
    bool is_routed = RW_MAX(a->wire, b->wire) < fabric->crossing_wires && subnet != LINK_LOCAL &&
                     !a->stays_on_wire && !b->stays_on_wire;
    if (subnet == NOWHERE || subnet != b->subnets[peer_gid])
        return RW_NOT_CONNECTED;
    if (a->wire == NOWHERE || b->wire == NOWHERE || (a->wire != b->wire && !is_routed))
        return RW_UNANSWERED;
    if (fabric->is_cut && (fabric->is_cut(host, port, peer, peer_port) ||
                           fabric->is_cut(peer, peer_port, host, port)))
        return RW_UNANSWERED;
    return a->loses_large || b->loses_large ? RW_SHORT_ONLY : RW_DELIVERED;
}

/* Helpers. A queue pair's address says whose it is, and which nonce it expects. */

struct end {
    int host;
    uint16_t port, gid;
    uint64_t nonce;
};

struct helper {
    struct rw_inventory inventory;
    struct rw_fabric_port ports[RW_MAX_PORTS];
    struct rw_wave wave;
    struct end (*ends)[2]; /* its own and its peer's */
    int waves;
};

static void list_ports(const struct fake_host *host, struct helper *helper, struct rw_codec *out)
{
    helper->inventory = host->inventory;
    helper->inventory.ports = helper->ports;
    for (int p = 0; p < host->inventory.port_count; p++) {
        helper->ports[p] = host->ports[p].facts;
        if (helper->ports[p].state != RW_LINK_ACTIVE)
            helper->ports[p].gid_count = 0;
    }
    rw_code_inventory(out, &helper->inventory);
}

static void open_pairs(int host, struct helper *helper, struct rw_codec *in, struct rw_codec *out)
{
    rw_code_wave(in, &helper->wave);
    helper->waves++;
    free(helper->ends);
    helper->ends = calloc((size_t)helper->wave.count, sizeof *helper->ends);
    for (int t = 0; t < helper->wave.count; t++) {
        struct rw_trial_start start = {0};
        struct rw_qp_address address = {.mtu = 4096};
        rw_code_trial_start(in, &start, &helper->inventory);
        helper->ends[t][0] =
            (struct end){host, (uint16_t)start.port, (uint16_t)start.gid, start.nonce};
        memcpy(address.gid, &helper->ends[t][0], sizeof address.gid);
        rw_code_qp_address(out, &address);
    }
}

static void connect_pairs(struct fake_fabric *fabric, struct helper *helper, struct rw_codec *in)
{
    int peers = 0;
    for (int t = 0; t < helper->wave.count; t++) {
        struct rw_qp_address address = {0};
        struct end *ends = helper->ends[t];
        rw_code_qp_address(in, &address);
        memcpy(&ends[1], address.gid, sizeof address.gid);
        assert(ends[0].nonce == ends[1].nonce && ends[0].host != ends[1].host);
        int earlier = 0;
        while (helper->waves == 1 && helper->ends[earlier][1].host != ends[1].host)
            earlier++;
        peers += helper->waves == 1 && earlier == t;
    }
    fabric->most_peers = RW_MAX(fabric->most_peers, peers);
}

static int rate_in(int wave, const struct fake_port *port)
{
    return wave <= port->busy_until ? port->rate / 10 : port->rate;
}

/* Returns how long it had to wait for what failed. */
static rw_time send_messages(const struct fake_fabric *fabric, const struct helper *helper,
                             struct rw_codec *out)
{
    rw_time waited = 0;
    for (int t = 0; t < helper->wave.count; t++) {
        const struct end *a = &helper->ends[t][0], *b = &helper->ends[t][1];
        const struct fake_host *own = &fabric->hosts[a->host], *peer = &fabric->hosts[b->host];
        struct rw_trial_result result = {
            .outcome = fake_reach(fabric, a->host, a->port, a->gid, b->host, b->port, b->gid)};
        if (own->is_sluggish && helper->waves == 1)
            result.outcome = RW_UNANSWERED;
        if (helper->wave.measures)
            result =
                (struct rw_trial_result){result.outcome, 2000,
                                         RW_MIN(rate_in(helper->waves, &own->ports[a->port]),
                                                rate_in(helper->waves, &peer->ports[b->port]))};
        if (result.outcome != RW_DELIVERED)
            waited = 5 * RW_MS * helper->wave.timeout / 2; /* at worst, to connect and to send */
        rw_code_trial_result(out, &result);
    }
    return waited;
}

static rw_time answer(struct fake_fabric *fabric, int h, struct helper *helper,
                      struct rw_span question, struct rw_buffer *message)
{
    struct rw_codec in = rw_reader(question);
    enum rw_fabric_message kind =
        question.length ? rw_read_kind(&in, RW_FABRIC_MESSAGES) + 1 : RW_FABRIC_INVENTORY;
    struct rw_codec out = rw_message_writer(message, kind);
    rw_time waited = 0;
    if (kind == RW_FABRIC_INVENTORY)
        list_ports(&fabric->hosts[h], helper, &out);
    else if (kind == RW_FABRIC_OPENED)
        open_pairs(h, helper, &in, &out);
    else if (kind == RW_FABRIC_CONNECTED)
        connect_pairs(fabric, helper, &in);
    else
        waited = send_messages(fabric, helper, &out);
    assert(!in.failed && in.input.length == 0 && message->length <= RW_MAX_FABRIC_MESSAGE);
    if (kind == RW_FABRIC_OPENED && fabric->hosts[h].temper == BABBLES)
        rw_buffer_truncate(message, message->length - 1);
    if (kind == RW_FABRIC_OPENED && fabric->hosts[h].temper == IS_UNABLE) {
        out = rw_message_writer(message, RW_FABRIC_UNABLE);
        rw_code_string(&out, &(const char *){"ibv_create_qp failed"});
    }
    return waited;
}

static void play(struct fake_fabric *fabric, struct helper *helpers)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer message = {0};
    struct rw_fabric_action next;
    rw_time waits[16] = {0}, now = 0;
    while ((next = rw_fabric_leader_step(fabric->leader, now)).kind != RW_FABRIC_DONE) {
        if (next.kind == RW_FABRIC_WAIT) {
            now = next.deadline;
            continue;
        }
        struct helper *helper = &helpers[next.host];
        rw_time waited = answer(fabric, next.host, helper, next.message, &message);
        assert(helper->waves < (int)RW_COUNT(waits));
        waits[helper->waves] = RW_MAX(waits[helper->waves], waited);
        if (fabric->hosts[next.host].temper != IS_MUTE)
            rw_fabric_leader_receive(fabric->leader, next.host, rw_buffer_span(&message));
    }
    fabric->waited = now;
    for (size_t wave = 0; wave < RW_COUNT(waits); wave++)
        fabric->waited += waits[wave];
}

void fake_prove(struct fake_fabric *fabric, bool measures)
{
    struct rw_fabric_request request = {fabric->host_count, 7, true, measures};
    RW_SCOPED struct helper *helpers = rw_zeroed((size_t)fabric->host_count, sizeof *helpers);
    rw_fabric_leader_free(fabric->leader);
    fabric->leader = rw_fabric_leader_new(&request, 0);
    for (int h = 0; h < fabric->host_count; h++)
        rw_fabric_leader_introduce(fabric->leader, h, fabric->hosts[h].name,
                                   fabric->hosts[h].machine,
                                   fabric->hosts[h].inventory.readiness != RW_NO_FABRIC);
    play(fabric, helpers);
    for (int h = 0; h < fabric->host_count; h++)
        free(helpers[h].ends);
    fabric->proof = rw_fabric_result(fabric->leader);
    rw_buffer_truncate(&fabric->words, 0);
    rw_fabric_summarize(fabric->proof, &fabric->words);
    rw_buffer_printf(&fabric->words, "\n");
    rw_fabric_explain(fabric->proof, &fabric->words);
}
