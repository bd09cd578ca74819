#include "proof/host.h"

#include <stdlib.h>
#include <string.h>

#include "base/string_list.h"
#include "env/rdma.h"
#include "env/settings.h"
#include "fabric/inventory.h"
#include "fabric/relay.h"
#include "net/socket.h"
#include "proof/prober.h"

struct rw_proof_host {
    enum { INTRODUCED, PROBING, RELAYING, AGREED } phase; /* it has a prober in the middle two */
    struct rw_proof_host_request request;
    struct rw_host self;
    struct rw_settings settings;
    struct rw_prober *prober;
    struct rw_fabric_relay relay;
    struct path_probes {
        int unanswered;
        struct rw_detour detour;
    } paths[RW_MAX_ANCHORS];
    struct rw_buffer reached; /* the rw_target of each probe that passed */
    struct rw_buffer message;
    struct rw_agreement agreement;
};

static void send_message(struct rw_proof_host *host)
{
    host->request.send(host->request.owner, rw_buffer_span(&host->message));
}

/* Probing */

/* A path that is clear is reported once, not for each peer, to spare the first host. */
static void on_probed(void *owner, const struct rw_target *target, enum rw_fault fault, int detail)
{
    struct rw_proof_host *host = owner;
    struct path_probes *probes = &host->paths[target->path];
    if (fault == RW_FAULT_NONE)
        rw_buffer_add(&host->reached, target, sizeof *target);
    if (fault == RW_FAULT_NONE && --probes->unanswered > 0)
        return;
    struct rw_report report = {target->path, {fault, 0, target->peer, detail}, probes->detour};
    struct rw_codec codec = rw_message_writer(&host->message, RW_PROOF_REPORT);
    rw_code_report(&codec, &report, 0, 0);
    send_message(host);
}

static void on_measured(void *owner, struct rw_reading reading)
{
    struct rw_proof_host *host = owner;
    struct rw_codec codec = rw_message_writer(&host->message, RW_PROOF_MEASURED);
    rw_code_reading(&codec, &reading);
    send_message(host);
}

static bool send_routes(struct rw_proof_host *host, struct rw_codec *input, rw_error *error)
{
    struct rw_anchors_message anchors = {0};
    rw_code_anchors(input, &anchors);
    struct rw_prober_hooks hooks = {on_probed, on_measured, host};
    if (!(host->prober = rw_prober_new(anchors.nonce, anchors.host, &hooks, error)))
        return false;
    host->phase = PROBING;

    struct rw_route routes[RW_MAX_ANCHORS];
    for (int a = 0; a < anchors.count; a++)
        routes[a] = rw_route_to(&host->self.ifaddrs, &anchors.addresses[a]);
    struct rw_host answer = {.routes = routes, .probe_port = rw_prober_port(host->prober)};
    struct rw_codec codec = rw_message_writer(&host->message, RW_PROOF_ROUTES);
    rw_code_routes(&codec, &answer, anchors.count);
    send_message(host);
    return true;
}

/* With none there can be no detour, which saves two sockets and two questions for each probe. */
static bool has_other_interface(const struct rw_ifaddrs *ifaddrs, int ifaddr)
{
    for (int i = 0; i < ifaddrs->count; i++)
        if (!rw_is_loopback(&ifaddrs->at[i].address) &&
            !rw_same_interface(ifaddrs->at[i].name, ifaddrs->at[ifaddr].name))
            return true;
    return false;
}

static void start_probe(struct rw_proof_host *host, const struct rw_target *target)
{
    const struct rw_ifaddrs *ifaddrs = &host->self.ifaddrs;
    struct path_probes *probes = &host->paths[target->path];
    if (probes->unanswered++ == 0)
        probes->detour = (struct rw_detour){.ifaddr = -1};
    bool asks = probes->detour.ifaddr < 0 && has_other_interface(ifaddrs, target->ifaddr);
    int exit = asks ? rw_route_to(ifaddrs, &target->address).ifaddr : -1;
    if (exit >= 0 && !rw_same_interface(ifaddrs->at[exit].name, ifaddrs->at[target->ifaddr].name))
        probes->detour = (struct rw_detour){.to = target->peer, .ifaddr = exit};
    rw_prober_probe(host->prober, target);
}

static void receive_while_probing(struct rw_proof_host *host, enum rw_proof_message kind,
                                  struct rw_codec *input)
{
    struct rw_target target = {0};
    enum rw_measure what = RW_MEASURE_BRIEF;
    if (kind == RW_PROOF_PROBE) {
        while (input->input.length > 0 && rw_code_target(input, &target, host->self.ifaddrs.count))
            start_probe(host, &target);
    } else if (kind == RW_PROOF_MEASURE) {
        rw_code_target(input, &target, host->self.ifaddrs.count);
        rw_code_enum(input, &what, RW_MEASURES);
        if (!input->failed)
            rw_prober_measure(host->prober, &target, what);
    } else if (kind == RW_PROOF_PING || kind == RW_PROOF_CANCEL) {
        if (kind == RW_PROOF_CANCEL)
            rw_prober_cancel(host->prober);
        rw_message_writer(&host->message,
                          kind == RW_PROOF_PING ? RW_PROOF_PONG : RW_PROOF_CANCELLED);
        send_message(host);
    } else {
        input->failed = true;
    }
}

/* The fabric */

static enum rw_verbs_role verbs_role(const struct rw_proof_host_request *request)
{
    bool has_use = rw_backend_library(request->backend) == RW_NCCL || request->is_for_report;
    if (!has_use || request->alone || request->skip_proof || request->no_tuning)
        return RW_SKIPS_VERBS;
    return rw_may_have_rdma() ? RW_OFFERS_VERBS : RW_HAS_NO_VERBS;
}

/* Passes a message to the helper, or with none looks for one from it. */
static void relay(struct rw_proof_host *host, const struct rw_span *message)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer answer = {0};
    host->phase = RELAYING;
    if (message)
        rw_fabric_relay_pass(&host->relay, *message, &answer);
    else
        rw_fabric_relay_read(&host->relay, &answer);
    if (answer.length == 0)
        return;
    rw_message_writer(&host->message, RW_PROOF_FABRIC);
    rw_buffer_add(&host->message, answer.data, answer.length);
    send_message(host);
}

/* False for a variable that is not one of the fabric's. */
static bool take_fabric_variables(struct rw_span list, struct rw_env *env)
{
    for (const char *entry; (entry = rw_packed_next(&list));) {
        if (!rw_is_fabric_variable(entry))
            return false;
        rw_env_merge(env, (char *[]){(char *)entry, NULL});
    }
    return true;
}

/* Writing down the decision */

/* Docker rewrites the source of all that leaves a bridge's address by another interface, loopback
 * included. libfabric then takes its peer for a stranger, and oneCCL waits for ever. */
static bool oneccl_would_hang(const struct rw_host *self)
{
    int at = rw_oneccl_data_default(&self->ifaddrs);
    return self->backend == RW_ONECCL && at >= 0 &&
           rw_fails_to_reach_itself(&self->ifaddrs.at[at].address);
}

/* On one machine most variables are left alone, since trainers do open groups to servers
 * elsewhere. But oneCCL passes over loopback and fails if there is nothing else, and Gloo stalls or
 * complains when the host's name is no use. */
static void keep_to_loopback(const struct rw_host *self, struct rw_assignment *assignment)
{
    struct rw_selection loopback = {assignment->main >= 0, {assignment->main}};
    if (!rw_is_set(self, RW_ONECCL))
        assignment->of[RW_ONECCL] = loopback;
    if (!rw_is_set(self, RW_GLOO) && !rw_host_name_is_usable())
        assignment->of[RW_GLOO] = loopback;
    if (!rw_is_set(self, RW_LIBFABRIC) && oneccl_would_hang(self))
        assignment->of[RW_LIBFABRIC] = loopback;
}

/* Given a name, Gloo takes its first address, and fails if two ranks get different families. */
static bool would_break_gloo(const struct rw_selection *selection, const struct rw_ifaddrs *ifaddrs)
{
    return selection->count > 0 &&
           rw_first_address_varies(ifaddrs, ifaddrs->at[selection->at[0]].name);
}

static void write_variables(struct rw_proof_host *host, const struct rw_assignment *assignment)
{
    struct rw_env *env = &host->agreement.env;
    for (enum rw_library one = RW_NCCL; one < RW_LIBRARIES; one++) {
        if (one == RW_GLOO && would_break_gloo(&assignment->of[one], &host->self.ifaddrs))
            continue;
        rw_library_write(one, &assignment->of[one], &host->self.ifaddrs, env);
        rw_library_yield(one, host->request.env, env);
    }
    rw_ucx_confine_tcp(&assignment->ucx, &host->self.ifaddrs, host->request.env, env);
}

/* Several paths may leave by one address of ours. The first on which all answered stands. */
static void keep_peers(struct rw_proof_host *host, int ifaddr)
{
    const struct rw_target *targets = (const void *)host->reached.data;
    int path = -1;
    for (size_t i = 0; i < host->reached.length / sizeof *targets; i++) {
        if (path < 0 && targets[i].ifaddr == ifaddr && host->paths[targets[i].path].unanswered == 0)
            path = targets[i].path;
        struct rw_peer peer = {targets[i].peer, targets[i].address, targets[i].port};
        if (targets[i].path == path)
            rw_buffer_add(&host->agreement.peers, &peer, sizeof peer);
    }
    host->agreement.probe_port = host->prober ? rw_prober_port(host->prober) : 0;
}

static bool accept_decision(struct rw_proof_host *host, struct rw_codec *input, rw_error *error)
{
    const struct rw_ifaddrs *ifaddrs = &host->self.ifaddrs;
    struct rw_agreement *agreement = &host->agreement;
    struct rw_decision decision = {0};
    rw_code_decision(input, &decision, ifaddrs->count);
    if (input->failed || !take_fabric_variables(decision.fabric_variables, &agreement->env)) {
        input->failed = true;
        return true;
    }
    if (decision.one_machine && !rw_is_set(&host->self, RW_INTERFACE_OPTION)) {
        decision.assignment.main = rw_ifaddrs_find(ifaddrs, &RW_LOOPBACK);
        if (!host->request.no_tuning)
            keep_to_loopback(&host->self, &decision.assignment);
    }

    if (!host->request.no_tuning)
        write_variables(host, &decision.assignment);
    struct rw_ifaddr main = {.name = "lo", .address = RW_LOOPBACK};
    if (decision.assignment.main >= 0)
        main = ifaddrs->at[decision.assignment.main];
    rw_env_set(&agreement->env, "RANKWIRE_IFNAME", "%s", main.name);
    rw_env_set(&agreement->env, "RANKWIRE_ADDRESS", "%s", rw_address_name(&main.address).text);
    if (agreement->env.failed)
        return rw_fail_memory(error);

    agreement->one_machine = decision.one_machine;
    rw_buffer_printf(&agreement->summary, "%s", decision.summary);
    rw_buffer_add(&agreement->warnings, decision.warnings.start, decision.warnings.length);
    keep_peers(host, decision.assignment.main);
    rw_prober_free(host->prober);
    host->prober = NULL;
    rw_fabric_relay_stop(&host->relay);
    host->phase = AGREED;
    return true;
}

bool rw_proof_host_receive(struct rw_proof_host *host, struct rw_span message, rw_error *error)
{
    struct rw_codec input = rw_reader(message);
    enum rw_proof_message kind = rw_read_kind(&input, RW_PROOF_MESSAGES);
    bool done = true;
    if (kind == RW_PROOF_DECISION && host->phase != AGREED)
        done = accept_decision(host, &input, error);
    else if (kind == RW_PROOF_ANCHORS && host->phase == INTRODUCED)
        done = send_routes(host, &input, error);
    else if (kind == RW_PROOF_FABRIC && (host->phase == PROBING || host->phase == RELAYING))
        relay(host, &input.input);
    else if (host->phase == PROBING)
        receive_while_probing(host, kind, &input);
    else
        input.failed = true;
    return done && (!input.failed || rw_fail(error, "the first host sent a garbled message"));
}

static bool send_facts(struct rw_proof_host *host, const struct rw_proof_host_request *request,
                       rw_error *error)
{
    struct rw_host *self = &host->self;
    host->request = *request;
    if (!rw_read_ifaddrs(&self->ifaddrs, error))
        return false;
    if (request->no_tuning)
        rw_settings_none(&host->settings);
    else if (!rw_settings_read(&host->settings, request->env, request->interface, error))
        return false;
    if (!request->alone && !request->skip_proof)
        rw_read_links(&self->ifaddrs);
    self->name = request->host_name;
    self->machine = rw_machine_id(&self->ifaddrs);
    self->backend = rw_backend_library(request->backend);
    self->engine = request->engine;
    self->skips_proof = request->skip_proof;
    self->control = request->control;
    self->verbs = verbs_role(request);
    if (self->verbs == RW_OFFERS_VERBS)
        rw_fabric_relay_start(&host->relay, request->env);
    memcpy(self->settings, host->settings.of, sizeof self->settings);
    memcpy(self->doubts, host->settings.doubts, sizeof self->doubts);
    struct rw_codec codec = rw_message_writer(&host->message, RW_PROOF_FACTS);
    rw_code_facts(&codec, self);
    if (codec.failed)
        return rw_fail_memory(error);
    send_message(host);
    return true;
}

struct rw_proof_host *rw_proof_host_new(const struct rw_proof_host_request *request,
                                        rw_error *error)
{
    struct rw_proof_host *host = calloc(1, sizeof *host);
    if (host ? send_facts(host, request, error) : rw_fail_memory(error))
        return host;
    rw_proof_host_free(host);
    return NULL;
}

void rw_proof_host_free(struct rw_proof_host *host)
{
    if (!host)
        return;
    rw_prober_free(host->prober);
    rw_fabric_relay_free(&host->relay);
    rw_ifaddrs_free(&host->self.ifaddrs);
    rw_settings_free(&host->settings);
    rw_buffer_free(&host->reached);
    rw_buffer_free(&host->message);
    rw_buffer_free(&host->agreement.peers);
    rw_env_free(&host->agreement.env);
    rw_buffer_free(&host->agreement.summary);
    rw_buffer_free(&host->agreement.warnings);
    free(host);
}

int rw_proof_host_fd(const struct rw_proof_host *host)
{
    if (host->phase == RELAYING)
        return rw_fabric_relay_fd(&host->relay);
    return host->phase == PROBING ? rw_prober_fd(host->prober) : -1;
}

void rw_proof_host_work(struct rw_proof_host *host)
{
    if (host->phase == PROBING)
        rw_prober_work(host->prober);
    else if (host->phase == RELAYING)
        relay(host, NULL);
}

void rw_proof_host_reap(struct rw_proof_host *host)
{
    rw_fabric_relay_reap(&host->relay);
}

const struct rw_agreement *rw_proof_host_agreement(const struct rw_proof_host *host)
{
    return host->phase == AGREED ? &host->agreement : NULL;
}
