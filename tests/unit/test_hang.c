/* Each verdict on a hang, from the programs of a few simulated ranks (torch_program.h). */
#include "unit.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "hang/hang.h"
#include "hang/record.h"
#include "status/explanation.h"
#include "status/hang_text.h"
#include "status/status.h"
#include "torch_program.h"

#define LIMIT 10

/* Verdicts */

static void add_list(const json_t *hang, const char *label, const char *key, struct rw_buffer *text)
{
    const json_t *rank;
    size_t i;
    json_array_foreach(json_object_get(hang, key), i, rank)
        rw_buffer_printf(text, "%s%d", i == 0 ? label : "", (int)json_integer_value(rank));
}

static char words[8192];

/* Frees the job. */
static json_t *status_after_a_minute(struct job job)
{
    job_run(&job, 60);
    RW_SCOPED char *answers = job_answers(&job);
    job_free(&job);
    return status_gather(answers);
}

static json_t *rank_in(const json_t *status, size_t rank)
{
    return json_array_get(json_object_get(status, "ranks"), rank);
}

/* "absent 3, waiting 012". It leaves the text in `words`. */
static const char *verdict_on(json_t *status_to_free)
{
    static char verdict[256];
    json_auto_t *status = status_to_free, *hang = hang_find(status, LIMIT);
    if (json_is_null(hang))
        return "none";
    RW_AUTO(rw_buffer_free) struct rw_buffer line = {0}, text = {0};
    rw_buffer_printf(&line, "%s", rw_json_text(hang, "kind"));
    add_list(hang, " ", "culprits", &line);
    add_list(hang, ", suspects ", "suspects", &line);
    add_list(hang, ", waiting ", "waiting", &line);
    rw_buffer_printf(&line, "%s", rw_json_is_true(hang, "certain") ? ", certain" : "");
    rw_copy_text(verdict, sizeof verdict, line.data);
    hang_describe(hang, status, &text);
    rw_copy_text(words, sizeof words, text.data);
    return verdict;
}

#define assert_verdict(job, expected) \
    assert_string_equal(verdict_on(status_after_a_minute(job)), expected)

/* Gloo */

TEST(a_rank_that_never_enters_is_named_whatever_holds_it)
{
    assert_verdict(JOB(GLOO, "all_reduce", "all_reduce", "sleep", "all_reduce"),
                   "absent 2, waiting 013");
    assert_string_equal(words, "ranks 0-1, 3 have been in all_reduce (collective 2 of the default "
                               "group) for 59 s. Missing: rank 2.\n"
                               "rank 2 on host1 (pid 1002): sleeping");
    assert_verdict(JOB(GLOO, "barrier", "hold_gil", "barrier", "barrier"), "absent 1, waiting 023");
    assert_contains(words, "running (100% CPU), holding the GIL");
    assert_verdict(JOB(GLOO, "barrier", "barrier", "barrier", "stop"), "absent 3, waiting 012");
    assert_verdict(JOB(GLOO, "sleep", "barrier", "stop", "sleep"), "absent 023, waiting 1");
    assert_verdict(
        JOB(GLOO, "broadcast 0", "broadcast 0; barrier", "sleep", "broadcast 0; barrier"),
        "absent 2, waiting 013");
}

TEST(a_rank_that_has_exited_is_named_only_if_others_need_it)
{
    assert_verdict(JOB(GLOO, "all_reduce", "exit", "all_reduce", "all_reduce"),
                   "exited 1, waiting 023, certain");
    assert_contains(words, "exited with status 0");
    assert_verdict(JOB(GLOO, "exit", "exit", "all_reduce @23", "sleep"), "absent 3, waiting 2");
    assert_verdict(JOB(GLOO, "broadcast 0", "broadcast 0; exit", "sleep", "broadcast 0; exit"),
                   "absent 2, waiting 0");
    assert_verdict(JOB(GLOO, "compute 99", "exit", "exit", "exit"), "none");
}

TEST(of_different_calls_the_minority_is_named)
{
    assert_verdict(JOB(GLOO, "barrier", "all_reduce", "all_reduce", "all_reduce"),
                   "mismatch 0, waiting 123, certain");
    assert_verdict(JOB(GLOO, "all_reduce", "all_reduce", "all_reduce x9", "all_reduce"),
                   "mismatch 2, waiting 013, certain");
    assert_contains(words, "ranks 0-1, 3 called all_reduce with 8 Float elements\n"
                           "  rank 2 called all_reduce with 9 Float elements");
    assert_verdict(JOB(GLOO, "all_gather", "all_gather Half", "all_gather", "sleep"),
                   "mismatch 1, waiting 02, certain");
    assert_verdict(JOB(GLOO, "broadcast 3", "broadcast 1", "broadcast 3", "broadcast 3"),
                   "mismatch 1, waiting 023, certain");
    assert_contains(words, "rank 1 called broadcast with 8 Float elements and rank 1 as its root");
}

TEST(in_a_tie_all_are_named_unless_others_could_break_it)
{
    assert_verdict(JOB(GLOO, "barrier @01", "all_reduce @01", "barrier", "barrier"),
                   "mismatch 01, waiting 23, certain");
    assert_verdict(JOB(GLOO, "barrier", "all_reduce", "sleep", "sleep"),
                   "mismatch, suspects 01, waiting 01, certain");
}

TEST(a_cycle_has_the_ranks_in_it_and_not_those_that_wait_for_them)
{
    assert_verdict(JOB(GLOO, "barrier", "all_reduce @12", "all_reduce @12too", "barrier"),
                   "cycle 12, waiting 03, certain");
    assert_contains(words, "A cycle: ranks 1-2 wait for each other.");
    assert_verdict(JOB(GLOO, "send 1", "send 2", "send 0", "recv 0"),
                   "cycle 012, waiting 3, certain");
    assert_verdict(JOB(GLOO, "all_reduce @01", "all_reduce async; wait", "barrier @23", "recv 1"),
                   "cycle 0123");
}

TEST(waits_are_followed_to_the_rank_that_waits_for_nobody)
{
    assert_verdict(JOB(GLOO, "all_reduce @02", "all_reduce @13", "all_reduce @23", "sleep"),
                   "absent 3, waiting 012");
    assert_contains(words, "The waiting ends at rank 3.");
    assert_verdict(JOB(GLOO, "sleep", "recv 0", "recv 1", "recv 2"), "absent 0, waiting 123");
    assert_verdict(JOB(GLOO, "barrier", "send 2", "all_reduce @23", "exit"),
                   "exited 3, waiting 012, certain");
    assert_verdict(JOB(GLOO, "all_reduce @01", "sleep", "sleep", "all_reduce @23"),
                   "absent 12, waiting 03");
}

TEST(a_call_that_nothing_waits_for_holds_nobody_up)
{
    assert_verdict(
        JOB(GLOO, "all_reduce async; compute 99", "compute 99", "compute 99", "compute 99"),
        "none");
    assert_verdict(JOB(GLOO, "recv 1 async; compute 99", "compute 99", "exit", "exit"), "none");
    assert_verdict(JOB(GLOO, "barrier", "all_reduce @all async; sleep", "barrier", "barrier"),
                   "absent 1, waiting 023");
    assert_verdict(JOB(GLOO, "all_reduce async; wait", "all_reduce async; compute 99", "sleep",
                       "all_reduce async; all_reduce async; wait"),
                   "absent 2, waiting 03");
}

TEST(a_group_that_only_some_ranks_make)
{
    assert_verdict(JOB(GLOO, "new_group @all", "new_group @all", "new_group @all", "sleep"),
                   "absent 3, waiting 012");
    assert_verdict(JOB(GLOO, "new_group @all", "barrier", "new_group @all", "new_group @all"),
                   "mismatch 1, waiting 023");
    assert_verdict(JOB(GLOO, "new_group @01", "barrier", "barrier", "barrier"),
                   "cycle 01, waiting 23");
}

static json_t *with_waits_in_the_store(json_t *status, const char *ranks)
{
    for (; *ranks; ranks++)
        json_object_update_new(
            rank_in(status, (size_t)(*ranks - '0')),
            json_pack("{ss si}", "waits_in", "the store barrier 'epoch'", "waited_seconds", 30));
    return status;
}

TEST(a_barrier_in_the_store_may_be_for_any_rank_that_is_not_in_it)
{
    json_t *status = with_waits_in_the_store(status_after_a_minute(JOB(GLOO, ALL("sleep"))), "013");
    assert_string_equal(verdict_on(status), "absent 2, waiting 013");
    assert_contains(words, "in the store barrier 'epoch' for 30 s. Missing: rank 2.");
    status = with_waits_in_the_store(status_after_a_minute(JOB(GLOO, ALL("sleep"))), "01");
    assert_string_equal(verdict_on(status), "unknown, suspects 23, waiting 01");
    assert_contains(words, "Perhaps missing: ranks 2-3.");
}

TEST(with_everyone_inside_it_is_the_network_only_if_a_link_is_dead)
{
    struct job job = JOB(GLOO, ALL("all_reduce"));
    job.cut_host = 1;
    job.cut_at = 0.5;
    assert_verdict(job, "network, waiting 0123");
    assert_contains(words, "host0 gets no answer from host1");

    /* Calls that differ where nobody can see it. */
    assert_verdict(JOB(GLOO, "all_reduce 1", "all_reduce", "all_reduce", "all_reduce"),
                   "unknown, waiting 0123");
    assert_contains(words, "no rank is missing.\nThe cause is unknown.");

    job = JOB(GLOO, "all_reduce", "all_reduce", "all_reduce", "sleep");
    job.cut_host = 1;
    job.cut_at = 0.5;
    assert_verdict(job, "absent 3, waiting 012");
}

TEST(nothing_is_said_before_the_limit_or_while_the_awaited_move)
{
    assert_verdict(JOB(GLOO, "compute 55; barrier", "compute 55; barrier", "compute 99", "sleep"),
                   "none");
    assert_verdict(JOB(GLOO, ALL("sleep")), "none");
    for (int pause = 0; pause < LIMIT; pause++) {
        char late[64];
        snprintf(late, sizeof late, "compute %d; all_reduce @23; compute 99", 59 - pause);
        assert_verdict(JOB(GLOO, "barrier", "barrier", late, late), "none");
    }
}

TEST(a_rank_that_is_only_slow_is_not_named_beside_the_one_that_hangs)
{
    assert_verdict(JOB(GLOO, "barrier", "sleep", "compute 53; barrier @23; compute 99",
                       "compute 53; barrier @23; barrier"),
                   "none");
}

/* Ranks of which little is seen */

static struct job with_sight(struct job job, enum sight sight, const char *ranks)
{
    for (; *ranks; ranks++)
        job.ranks[*ranks - '0'].sight = sight;
    return job;
}

TEST(an_unwatched_rank_is_named_only_if_it_is_the_one_left)
{
    const char *const programs[] = {"barrier", "barrier", "barrier", "sleep"};
    assert_verdict(with_sight(job_of(GLOO, "barrier", programs), UNWATCHED, "3"),
                   "absent 3, waiting 012");
    assert_verdict(with_sight(job_of(GLOO, "barrier", programs), UNWATCHED, "23"),
                   "unknown, suspects 23, waiting 01");
    assert_verdict(with_sight(job_of(GLOO, "barrier", programs), UNWATCHED, "1"),
                   "absent 3, waiting 02");
    /* It may itself be waiting, as it is here. */
    assert_verdict(
        with_sight(JOB(GLOO, "barrier @01", "recv 2", "sleep", "barrier @23"), UNWATCHED, "1"),
        "absent 2, suspects 1, waiting 3");
}

TEST(a_rank_that_gives_no_answer_is_not_named_if_it_has_reported_a_wait)
{
    assert_verdict(with_sight(JOB(GLOO, "barrier", "barrier", "barrier", "sleep"), MUTE, "23"),
                   "absent 3, waiting 012");
    assert_verdict(with_sight(JOB(GLOO, "barrier @01", "recv 2", "sleep", "exit"), MUTE, "1"),
                   "absent 2, waiting 01");
    assert_contains(words, "rank 1 has been in a wait for 59 s. For whom is unknown.");
}

TEST(the_ranks_of_a_silent_host_are_only_suspects)
{
    struct job job = JOB(GLOO, "barrier", "barrier", "sleep", "barrier");
    job.silent_host = 1;
    assert_verdict(job, "unknown, suspects 23, waiting 01");
}

TEST(with_no_rank_watched_only_stops_and_exits_are_seen)
{
    assert_verdict(
        with_sight(JOB(GLOO, "barrier", "stop", "barrier", "barrier"), UNWATCHED, "0123"),
        "absent 1, waiting 023");
    assert_contains(words, "this job's collectives cannot be seen");
    assert_verdict(
        with_sight(JOB(GLOO, "barrier", "sleep", "barrier", "barrier"), UNWATCHED, "0123"), "none");
}

static struct job with_ring(struct job job, int size)
{
    job.ring_size = size;
    return job;
}

TEST(a_ring_that_has_wrapped_or_is_off_gives_no_wrong_name)
{
    const char *busy = "all_reduce @23; all_reduce @23; all_reduce @23; sleep";
    assert_verdict(with_ring(JOB(GLOO, "barrier", "barrier", busy, busy), 2),
                   "absent 23, waiting 01");
    /* Ranks 2 and 3 have forgotten their part in the broadcast. */
    busy = "broadcast 0; all_reduce @23; all_reduce @23; all_reduce @23; sleep";
    assert_verdict(with_ring(JOB(GLOO, "broadcast 0", "sleep", busy, busy), 2),
                   "absent 1, waiting 0");
    assert_verdict(with_ring(JOB(GLOO, "barrier", "all_reduce @12", "sleep", "barrier"), 0),
                   "absent 2, waiting 013");
    assert_verdict(with_ring(JOB(GLOO, "barrier", "all_reduce", "all_reduce", "all_reduce"), 0),
                   "mismatch 0, waiting 123");
}

/* NCCL. No GPU has run these: the records are those that PyTorch's source says it would make. */

#define CONNECT_ALL "all_reduce; all_reduce @all; item; compute 1"
#define CONNECTED(backend, ...) job_of(backend, CONNECT_ALL, (const char *[]){__VA_ARGS__})

TEST(simulated_nccl_cpus_run_ahead_of_their_gpus)
{
    for (enum backend nccl = NCCL; nccl <= NCCL_WITH_TIMING; nccl++) {
        const char *ahead = "all_reduce; _all_gather_base @all; all_reduce x9; item";
        assert_verdict(CONNECTED(nccl, ahead, "sleep", ahead, "all_reduce; item"),
                       "absent 1, waiting 023");
        assert_contains(words, "all_reduce (collective 2 of the default group)");
        assert_verdict(CONNECTED(nccl, ahead, ahead, ahead, "exit"),
                       "exited 3, waiting 012, certain");
        assert_verdict(CONNECTED(nccl, ahead, ahead, "all_reduce_barrier", ahead),
                       "mismatch 2, waiting 013, certain");
        /* Rank 2 has enqueued what the others wait in, but behind what waits for rank 3. */
        assert_verdict(
            JOB(nccl, "all_reduce @02; compute 1; all_reduce @02", "compute 99",
                "all_reduce @23; all_reduce @02; compute 1; all_reduce @23; all_reduce @02",
                "all_reduce @23; sleep"),
            "absent 3, waiting 02");
    }
}

TEST(simulated_nccl_cpu_runs_further_ahead_than_the_ring_holds)
{
    const char *ahead = "all_reduce @all; all_reduce; all_reduce; all_reduce";
    assert_verdict(with_ring(CONNECTED(NCCL, ahead, ahead, "sleep", ahead), 2),
                   "absent 2, waiting 013");
}

TEST(simulated_nccl_groups_in_opposite_orders)
{
    for (enum backend nccl = NCCL; nccl <= NCCL_WITH_TIMING; nccl++)
        assert_verdict(JOB(nccl, "all_reduce; item",
                           "all_reduce @12; all_reduce @12too; all_reduce @12; all_reduce @12too",
                           "all_reduce @12; all_reduce @12too; all_reduce @12too; all_reduce @12",
                           "all_reduce; item"),
                       "cycle 12, waiting 03");
}

TEST(simulated_nccl_shows_a_stuck_gpu_only_with_timing)
{
    const char *usual = "all_reduce; item", *stuck = "endless_kernel; all_reduce; item";
    assert_verdict(JOB(NCCL, usual, usual, stuck, usual), "unknown, waiting 0123");
    assert_verdict(JOB(NCCL_WITH_TIMING, usual, usual, stuck, usual), "absent 2, waiting 013");
}

TEST(simulated_nccl_makes_a_communicator_at_its_first_use)
{
    assert_verdict(JOB(NCCL, "all_reduce @all", "all_reduce @all", "sleep", "all_reduce @all"),
                   "absent 2, waiting 013");
    assert_verdict(JOB(NCCL, "all_reduce; item", "recv 2", "all_reduce @23", "sleep"),
                   "absent 3, waiting 012");
}

TEST(simulated_nccl_sends_and_receives)
{
    /* They are counted apart from the collectives, and name their peers by rank in the group. */
    assert_verdict(JOB(NCCL, "all_reduce; item", "send 3 @13; send 3 @13; all_reduce; item",
                       "all_reduce; item", "recv 1 @13; sleep"),
                   "absent 3, waiting 012");
    assert_contains(words, "rank 1 has been in send (group 4) for 59 s. Missing: rank 3.");
    assert_verdict(JOB(NCCL, "send 1; recv 1; item", "recv 0; recv 0; item", "exit", "exit"),
                   "cycle 01");
}

TEST(simulated_nccl_batches_whose_parts_never_finish)
{
    const char *const ring[] = {
        "send 1 batched; recv 3 batched; wait", "send 2 batched; recv 0 batched; wait",
        "send 3 batched; recv 1 batched; wait", "send 0 batched; recv 2 batched; wait"};
    for (enum backend nccl = NCCL; nccl <= NCCL_WITH_TIMING; nccl++) {
        struct job job = job_of(nccl, CONNECT_ALL, ring);
        for (int rank = 0; rank < RANKS; rank++)
            add_program(&job, rank, rank == 1 ? "sleep" : "all_reduce; item");
        assert_verdict(job, "absent 1, waiting 023");
        assert_contains(words, "have been in all_reduce");

        /* Which of a batch's peers has done its part can be told only by elimination. */
        job = CONNECTED(nccl, ring[0], "sleep", ring[2], ring[3]);
        assert_verdict(job, "unknown, suspects 13, waiting 02");
        job = CONNECTED(nccl, ring[0], "sleep", ring[2], ring[3]);
        add_program(&job, 3, "send 0 batched; recv 2 batched; item");
        assert_verdict(job, "absent 1, waiting 023");
        assert_contains(words, "batch_isend_irecv");
    }
}

TEST(a_notice_has_the_stack_that_the_culprit_shares_with_another_rank)
{
    struct job job = JOB(GLOO, "barrier", "barrier", "barrier", "sleep");
    job.stack_depth = 2;
    job_run(&job, 60);
    RW_SCOPED char *answers = job_answers(&job);
    job_free(&job);
    RW_AUTO(rw_buffer_free) struct rw_buffer output = {0};
    assert_true(explanation_write(answers, LIMIT * RW_SECOND, false, "", &output));
    struct explanation explanation = explanation_read(output.data);
    assert_int_equal(explanation.node_rank, 1);
    assert_contains(explanation.text, "rank 3:\n    _call_impl (torch/nn/modules/module.py:1000)\n"
                                      "    _call_impl (torch/nn/modules/module.py:1001)");
}

/* What a record must carry to the verdict */

TEST(a_rank_in_a_thousand_groups_has_a_short_record_with_the_one_that_matters)
{
    struct job job = job_new(GLOO, 2);
    struct step step = {COLLECTIVE, "barrier", .group = 0};
    for (int i = 0; i < 1000; i++) {
        step.group = job_add_group(&job, 0, 1, i == 500 ? 2 : 1);
        step.is_async = i == 500;
        job_add_step(&job, 0, step);
    }
    job_add_step(&job, 0, (struct step){.verb = WAIT});
    job_run(&job, 60);
    json_auto_t *notes = job_notes(&job, 0), *dumps = json_pack("[o]", job_dump(&job, 0));
    json_auto_t *record = record_digest(notes, dumps);
    assert_in_range(json_dumpb(record, NULL, 0, JSON_COMPACT), 1, RECORD_SIZE);
    assert_verdict(job, "absent 1, waiting 0");
}

TEST(a_rank_that_wakes_while_it_is_asked_is_not_named)
{
    const char *usual = "all_reduce; item";
    json_t *status = status_after_a_minute(JOB(NCCL, usual, usual, usual, "sleep"));
    json_auto_t *notes = json_pack("{sb}", "moving", true), *dumps = json_pack("[{}]");
    json_object_set_new(rank_in(status, 3), "record", record_digest(notes, dumps));
    assert_string_equal(verdict_on(status), "none");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_that_never_enters_is_named_whatever_holds_it),
        cmocka_unit_test(a_rank_that_has_exited_is_named_only_if_others_need_it),
        cmocka_unit_test(of_different_calls_the_minority_is_named),
        cmocka_unit_test(in_a_tie_all_are_named_unless_others_could_break_it),
        cmocka_unit_test(a_cycle_has_the_ranks_in_it_and_not_those_that_wait_for_them),
        cmocka_unit_test(waits_are_followed_to_the_rank_that_waits_for_nobody),
        cmocka_unit_test(a_call_that_nothing_waits_for_holds_nobody_up),
        cmocka_unit_test(a_group_that_only_some_ranks_make),
        cmocka_unit_test(a_barrier_in_the_store_may_be_for_any_rank_that_is_not_in_it),
        cmocka_unit_test(with_everyone_inside_it_is_the_network_only_if_a_link_is_dead),
        cmocka_unit_test(nothing_is_said_before_the_limit_or_while_the_awaited_move),
        cmocka_unit_test(a_rank_that_is_only_slow_is_not_named_beside_the_one_that_hangs),
        cmocka_unit_test(an_unwatched_rank_is_named_only_if_it_is_the_one_left),
        cmocka_unit_test(a_rank_that_gives_no_answer_is_not_named_if_it_has_reported_a_wait),
        cmocka_unit_test(the_ranks_of_a_silent_host_are_only_suspects),
        cmocka_unit_test(with_no_rank_watched_only_stops_and_exits_are_seen),
        cmocka_unit_test(a_ring_that_has_wrapped_or_is_off_gives_no_wrong_name),
        cmocka_unit_test(simulated_nccl_cpus_run_ahead_of_their_gpus),
        cmocka_unit_test(simulated_nccl_cpu_runs_further_ahead_than_the_ring_holds),
        cmocka_unit_test(simulated_nccl_groups_in_opposite_orders),
        cmocka_unit_test(simulated_nccl_shows_a_stuck_gpu_only_with_timing),
        cmocka_unit_test(simulated_nccl_makes_a_communicator_at_its_first_use),
        cmocka_unit_test(simulated_nccl_sends_and_receives),
        cmocka_unit_test(simulated_nccl_batches_whose_parts_never_finish),
        cmocka_unit_test(a_notice_has_the_stack_that_the_culprit_shares_with_another_rank),
        cmocka_unit_test(a_rank_in_a_thousand_groups_has_a_short_record_with_the_one_that_matters),
        cmocka_unit_test(a_rank_that_wakes_while_it_is_asked_is_not_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
