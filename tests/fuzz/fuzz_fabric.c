/* The fabric's leader, among helpers that have any ports, give any results, garble and keep silent.
 * It always ends, within a few waves, and never replaces a setting of the user's. */
#include "fuzz.h"

#include <stdlib.h>

#include "fabric/explain.h"
#include "fabric/leader.h"

enum { MOST_HOSTS = 6, MOST_PORTS = 4, MOST_WAVES = 12 };

struct helper {
    struct rw_inventory inventory;
    struct rw_fabric_port ports[MOST_PORTS];
    struct rw_wave wave;
    int waves;
};

static void make_port(struct dice *dice, struct rw_fabric_port *port, int position)
{
    static const char *const names[] = {"mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3", "\033[2J", "a,b"};
    static const struct rw_address addresses[] = {
        {AF_INET, {10}, 0}, {AF_INET6, {0xfd}, 0}, {AF_INET6, {0xfe, 0x80}, 0}, {0}};
    *port = (struct rw_fabric_port){.device = names[roll_from(dice, position, RW_COUNT(names))],
                                    .number = 1};
    port->state = (enum rw_link_state)roll_from(dice, RW_LINK_ACTIVE, RW_LINK_STATES);
    port->is_roce = roll(dice, 4) != 3;
    port->selected = roll(dice, 4) != 3;
    port->speed = roll(dice, 3) * (INT32_MAX / 2);
    port->gid_count = roll_from(dice, 1, RW_MAX_GIDS + 1);
    for (int g = 0; g < port->gid_count; g++) {
        port->gids[g].index = roll_from(dice, g, RW_MAX_GIDS);
        port->gids[g].address = pick(dice, addresses);
    }
}

static void list_ports(struct dice *dice, struct helper *helper, struct rw_codec *out)
{
    struct rw_inventory *inventory = &helper->inventory;
    *inventory = (struct rw_inventory){RW_READY, "of a reason", .ports = helper->ports};
    if (roll(dice, 8) == 7)
        inventory->readiness = (enum rw_readiness)roll(dice, RW_READINESSES);
    inventory->is_doubtful = roll(dice, 16) == 15;
    for (int count = roll(dice, 3); count > 0; count--)
        pick(dice, inventory->settings) = (struct rw_fabric_setting){"1", "in the environment"};
    inventory->port_count = roll_from(dice, 2, MOST_PORTS + 1);
    for (int p = 0; p < inventory->port_count; p++)
        make_port(dice, &helper->ports[p], p);
    rw_code_inventory(out, inventory);
}

static void give_results(struct dice *dice, struct helper *helper, struct rw_codec *out)
{
    /* One roll can spoil a whole wave, which takes the leader to its searches. */
    int usual = roll_from(dice, RW_DELIVERED, RW_TRIAL_OUTCOMES);
    for (int t = 0; t < helper->wave.count; t++) {
        struct rw_trial_result result = {
            (enum rw_trial_outcome)roll_from(dice, usual, RW_TRIAL_OUTCOMES), 1, INT32_MAX};
        result.rate >>= helper->wave.measures ? roll(dice, 32) : 0;
        rw_code_trial_result(out, &result);
    }
    if (helper->wave.measures && roll(dice, 2))
        rw_code_counter_rise(out, &(struct rw_counter_rise){0, "symbol_error", INT32_MAX},
                             &helper->inventory);
}

static void answer(struct dice *dice, struct helper *helper, struct rw_span question,
                   struct rw_buffer *message)
{
    struct rw_codec in = rw_reader(question);
    enum rw_fabric_message kind =
        question.length ? rw_read_kind(&in, RW_FABRIC_MESSAGES) + 1 : RW_FABRIC_INVENTORY;
    struct rw_codec out = rw_message_writer(message, kind);
    if (kind == RW_FABRIC_INVENTORY) {
        list_ports(dice, helper, &out);
    } else if (kind == RW_FABRIC_OPENED) {
        rw_code_wave(&in, &helper->wave);
        check(!in.failed && ++helper->waves <= MOST_WAVES);
        for (int t = 0; t < helper->wave.count; t++)
            rw_code_qp_address(&out, &(struct rw_qp_address){.mtu = 1024});
    } else if (kind == RW_FABRIC_RESULTS) {
        give_results(dice, helper, &out);
    }
    damage(dice, message);
}

static void lead(struct dice *dice, struct rw_fabric_leader *leader)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer message = {0};
    struct helper helpers[MOST_HOSTS] = {0};
    struct rw_fabric_action next;
    for (rw_time now = 0; (next = rw_fabric_leader_step(leader, now)).kind != RW_FABRIC_DONE;) {
        if (next.kind == RW_FABRIC_WAIT) {
            check(next.deadline > now && next.deadline != RW_NEVER);
            now = next.deadline;
            continue;
        }
        answer(dice, &helpers[next.host], next.message, &message);
        char *copy = exact_copy(rw_buffer_span(&message));
        if (roll(dice, 256) != 255)
            rw_fabric_leader_receive(leader, next.host, (struct rw_span){copy, message.length});
        free(copy);
    }
}

static void check_variables(const struct rw_fabric_proof *proof, int host)
{
    RW_AUTO(rw_env_free) struct rw_env env = {0};
    rw_fabric_write_variables(proof, host, &env);
    check(env.count == 0 || proof->outcome == RW_FABRIC_PROVEN ||
          proof->outcome == RW_FABRIC_TURNED_OFF);
    for (enum rw_fabric_variable v = 0; v < RW_FABRIC_VARIABLES; v++) {
        const char *value = rw_env_get(&env, rw_fabric_variables[v]);
        check(!value || (*value && !strpbrk(value, "/ \n") && !rw_has_set(&proof->hosts[host], v)));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer summary = {0}, text = {0};
    struct dice dice = {data, size};
    struct rw_fabric_request request = {.host_count = 2 + roll(&dice, MOST_HOSTS - 1)};
    request.is_for_nccl = roll(&dice, 4) != 3;
    request.measures = roll(&dice, 4) == 3;
    struct rw_fabric_leader *leader = rw_fabric_leader_new(&request, 0);
    for (int host = 0; host < request.host_count; host++)
        rw_fabric_leader_introduce(leader, host, "puppet", (uint64_t)host / 2,
                                   roll(&dice, 16) != 15);
    lead(&dice, leader);
    const struct rw_fabric_proof *proof = rw_fabric_result(leader);
    rw_fabric_summarize(proof, &summary);
    rw_fabric_explain(proof, &text);
    check(size > 0 || (proof->outcome == RW_FABRIC_PROVEN && text.length == 0));
    check(text.length > 0 || proof->outcome == RW_FABRIC_PROVEN ||
          proof->outcome == RW_FABRIC_ABSENT);
    for (int host = 0; host < request.host_count; host++)
        check_variables(proof, host);
    rw_fabric_leader_free(leader);
    return 0;
}
