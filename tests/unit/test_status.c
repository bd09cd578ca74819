/* What the store remembers of a client, and a snapshot of more clients than a test can connect. */
#include "unit.h"

#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "inspect/collectors.h"
#include "status/stall.h"
#include "status/status.h"

#define INIT "/rankwire-groups-of-2/"

static void note(struct rw_activity *activity, enum rw_store_opcode opcode, const char *key,
                 int64_t number, rw_time now)
{
    struct rw_span span = {key, strlen(key)};
    struct rw_store_request request = {opcode, span, .number = number};
    rw_activity_note(activity, &request, opcode == RW_STORE_WAIT ? span : (struct rw_span){0}, now);
}

TEST(the_polling_of_rankwire_init_is_one_wait_in_init_process_group)
{
    struct rw_activity activity = {0};
    note(&activity, RW_STORE_ADD, INIT "waiting", 1, 10);
    note(&activity, RW_STORE_WAIT, INIT "latest", 0, 20);
    note(&activity, RW_STORE_ADD, INIT "5eed/count", 1, 30);
    assert_true(activity.in_init_barrier && stall_is_init(activity.key));
    assert_true(stall_awaits_ranks(activity.key, activity.in_barrier));
    assert_int_equal(activity.waiting_since, 10);

    note(&activity, RW_STORE_ADD, INIT "waiting", -1, 40);
    assert_false(activity.in_init_barrier || activity.waiting_since);
    note(&activity, RW_STORE_ADD, INIT "5eed/group/0//waiting", 1, 50);
    assert_false(activity.in_init_barrier);
    note(&activity, RW_STORE_WAIT, INIT "5eed/group/0//cpu//0/1", 0, 60);
    assert_string_equal(activity.key, "/default_pg/0//cpu//0/1");
}

TEST(the_keys_of_an_old_pytorch_lose_their_attempt)
{
    struct rw_activity activity = {0};
    note(&activity, RW_STORE_WAIT, "//worker/attempt_12/default_pg/0//cpu//0/1", 0, 10);
    assert_true(stall_is_init(activity.key));
    note(&activity, RW_STORE_WAIT, "//worker/attempt_", 0, 20);
    assert_string_equal(activity.key, "//worker/attempt_");
}

TEST(clients_past_the_bound_are_counted_and_the_one_that_waits_is_kept)
{
    RW_SCOPED struct client_record *records = rw_zeroed(MOST_CLIENTS, sizeof *records);
    for (size_t i = 0; i < MOST_CLIENTS; i++) {
        records[i] = (struct client_record){RW_LOOPBACK, .port = 2};
        snprintf(records[i].activity.key, sizeof records[i].activity.key, "%0100zu", i);
    }
    records[MOST_CLIENTS - 1] =
        (struct client_record){RW_LOOPBACK, 1, true, {0, RW_SECOND, true, .key = "/epoch"}};
    const struct store_summary store = {9 * RW_SECOND, 2, 1000000, .record_count = MOST_CLIENTS};

    struct lines lines = {.room = ROOM_FOR_A_HOST};
    lines_add(&lines, "job", "{si}", "world_size", 2);
    lines_add(&lines, "rank", "{si}", "rank", 1);
    lines_add(&lines, "rank", "{si}", "rank", 0);
    lines_add(&lines, "more", "{si sb}", "rank", 1, "traced", true);
    lines_add(&lines, "sockets", "{si ss s[i]}", "rank", 0, "address", "127.0.0.1", "ports", 1);
    describe_clients(&store, records, &lines);
    assert_true(lines.text.length <= ROOM_FOR_A_HOST);

    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    json_auto_t *status = status_compile(lines.text.data);
    const json_t *ranks = json_object_get(status, "ranks");
    stall_describe(json_object_get(status, "stall"), ranks, &text);
    status_describe_gaps(status, &text);
    assert_contains(text.data, "rank 0 has been in the store barrier 'epoch' for 8 s");
    assert_contains(text.data, "Some of these may be there after all");
    assert_contains(text.data, "of the store's 1000000 connections.");
    assert_true(json_is_null(json_object_get(json_array_get(ranks, 1), "in_store")));
    rw_buffer_free(&lines.text);
}

static void add_host(struct lines *lines, int node, const char *name, const char *address)
{
    lines_add(lines, "host", "{si ss}", "node", node, "name", name);
    lines_add(lines, "addresses", "{si s[ss]}", "node", node, "all", "172.17.0.1", address);
}

static void add_lost_probes(struct lines *lines, int node, int to)
{
    lines_add(lines, "link", "{si si ss si}", "node", node, "to", to, "address", "far",
              "lost_probes", 8);
}

static void add_stuck(struct lines *lines, int node, const char *address)
{
    lines_add(lines, "link", "{si ss si}", "node", node, "address", address, "stuck_connections",
              2);
}

TEST(a_link_is_cut_only_on_signs_that_agree_and_lead_to_one_host_of_the_job)
{
    struct lines lines = {.room = ROOM_FOR_A_HOST};
    lines_add(&lines, "job", "{si}", "node_count", 4);
    add_host(&lines, 2, "charlie", "10.0.0.3");
    add_host(&lines, 0, "alpha", "10.0.0.1");
    add_host(&lines, 1, "bravo", "10.0.0.2");
    add_stuck(&lines, 2, "10.0.0.1");
    add_stuck(&lines, 0, "172.17.0.1"); /* Every host has it. */
    add_stuck(&lines, 0, "10.9.9.9");   /* None has. */
    add_stuck(&lines, 0, "10.0.0.1");   /* Its own. */
    add_lost_probes(&lines, 0, 1);      /* Those of bravo came back. */
    add_lost_probes(&lines, 1, 3);      /* That host gave no answer. */

    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    json_auto_t *status = status_compile(lines.text.data);
    links_describe(status, &text);
    assert_string_equal(text.data,
                        "\nbravo gets no answer from node rank 3 (far): all 8 probes were lost."
                        "\ncharlie gets no answer from alpha (10.0.0.1): 2 of the ranks' "
                        "connections keep retransmitting.");
    rw_buffer_free(&lines.text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_polling_of_rankwire_init_is_one_wait_in_init_process_group),
        cmocka_unit_test(the_keys_of_an_old_pytorch_lose_their_attempt),
        cmocka_unit_test(clients_past_the_bound_are_counted_and_the_one_that_waits_is_kept),
        cmocka_unit_test(a_link_is_cut_only_on_signs_that_agree_and_lead_to_one_host_of_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
