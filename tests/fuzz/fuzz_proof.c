/* The proof's leader, among hosts that lie, garble and keep silent. Whatever they say, it waits
 * only for an answer or a deadline, comes to one result, and gives each host one decision or none.
 */
#include "puppet.h"

#include <stdlib.h>

#include "proof/explain.h"
#include "proof/messages.h"

enum { MOST_HOSTS = 6 };

struct job {
    struct dice dice;
    struct puppet puppets[MOST_HOSTS];
    int host_count;
    int unanswered[MOST_HOSTS], decisions[MOST_HOSTS];
    struct rw_proof_leader *leader;
    rw_time now;
};

static enum rw_proof_message kind_of(struct rw_span message)
{
    struct rw_codec codec = rw_reader(message);
    return rw_read_kind(&codec, RW_PROOF_MESSAGES);
}

/* How many spoke, or -1 if one made no sense, which ends a proof. */
static int receive_from_each(struct job *job)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer message = {0};
    int count = 0;
    for (int host = 0; host < job->host_count; host++) {
        if (!puppet_next(&job->puppets[host], &message))
            continue;
        damage(&job->dice, &message);
        char *copy = exact_copy(rw_buffer_span(&message));
        struct rw_span exact = {copy, message.length};
        bool understood = rw_proof_leader_receive(job->leader, host, exact, job->now);
        job->unanswered[host] -= kind_of(exact) != RW_PROOF_REPORT;
        free(copy);
        if (!understood)
            return -1;
        count++;
    }
    return count;
}

/* It may be stopped between two sends. */
static struct rw_proof_action step(struct job *job)
{
    struct rw_proof_action action;
    do {
        action = rw_proof_leader_step(job->leader, job->now);
        if (action.kind != RW_PROOF_SEND)
            break;
        check(action.host >= 0 && action.host < job->host_count);
        enum rw_proof_message kind = kind_of(action.message);
        job->decisions[action.host] += kind == RW_PROOF_DECISION;
        job->unanswered[action.host] += kind != RW_PROOF_DECISION && kind != RW_PROOF_PROBE;
        puppet_receive(&job->puppets[action.host], action.message);
    } while (roll(&job->dice, 8) != 7);
    return action;
}

static void lead(struct job *job)
{
    enum rw_proof_result result = RW_UNDECIDED;
    for (int spoke; (spoke = receive_from_each(job)) >= 0;) {
        struct rw_proof_action action = step(job);
        check(result == RW_UNDECIDED || result == rw_proof_result(job->leader));
        result = rw_proof_result(job->leader);
        check((action.kind == RW_PROOF_DONE) == (result != RW_UNDECIDED));
        bool has_more = spoke > 0 || action.kind == RW_PROOF_SEND, awaits = false;
        for (int host = 0; host < job->host_count; host++) {
            has_more |= job->puppets[host].unsent.length > 0;
            awaits |= job->unanswered[host] > 0;
        }
        if (action.kind == RW_PROOF_WAIT)
            check(action.deadline == RW_NEVER ? awaits : action.deadline > job->now);
        if (!has_more && action.deadline == RW_NEVER)
            return;
        job->now = has_more ? job->now + roll(&job->dice, 256) * 10 * RW_MS : action.deadline;
    }
}

/* As doctor does. */
static void explain_paths(const struct rw_proof_leader *leader, struct rw_buffer *text)
{
    const struct rw_survey *survey = rw_proof_survey(leader);
    for (int p = 0; p < survey->path_count; p++) {
        if (survey->paths[p].state != RW_PASSED)
            rw_explain_failure(survey, &survey->paths[p], text);
        else if (rw_proof_choice(leader))
            check(*rw_why_passed_over(survey, rw_proof_choice(leader), &survey->paths[p]));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    struct job job = {.dice = {data, size}};
    job.host_count = 1 + roll_from(&job.dice, 1, MOST_HOSTS);
    job.leader = rw_proof_leader_new(job.host_count, 1, roll(&job.dice, 4) == 3, 0);
    for (int host = 0; host < job.host_count; host++) {
        job.puppets[host] = (struct puppet){.dice = &job.dice, .number = host};
        puppet_introduce(&job.puppets[host]);
        job.unanswered[host] = 1;
    }
    lead(&job);
    enum rw_proof_result result = rw_proof_result(job.leader);
    check(result != RW_REFUSED || *rw_explain_refusal(rw_proof_survey(job.leader), &text));
    check(size > 0 || result == RW_AGREED);
    if (result != RW_UNDECIDED)
        explain_paths(job.leader, &text);
    for (int host = 0; host < job.host_count; host++) {
        check(result == RW_UNDECIDED || job.decisions[host] == (result == RW_AGREED));
        if (result == RW_AGREED)
            rw_proof_address(job.leader, host);
        rw_buffer_free(&job.puppets[host].unsent);
    }
    rw_proof_leader_free(job.leader);
    return 0;
}
