/*
 * The part of a launcher that knows what the ranks are doing. It answers censuses, and calls for
 * one when `rankwire status` asks or, on the host that serves the ranks' store, when ranks have
 * waited too long. The coordinator only carries the questions and the answers.
 */
#pragma once

#include "status/census.h"

#define MOST_ASKERS 16
#define MOST_NOTICES 10

/* What the observer needs to know of its launcher, at each call. */
struct scene {
    const struct round *round;
    struct rw_server *store; /* the ranks', if this host serves it */
    bool stopping;
    const char *awaited; /* what the launcher waits for, while no ranks run */
    int link;            /* the socket that the round's messages go to */
};

enum purpose { NO_INQUIRY, FOR_CALLER, FOR_NOTICE, FOR_TIMEOUT };

struct observer {
    const struct job *job;
    int listener, caller;
    rw_time caller_since;

    /* Asking. */
    enum purpose purpose;
    int number;
    rw_time deadline;
    json_t *answers; /* by node rank; null until it comes */
    int unanswered;

    /* Answering. */
    struct census census;
    struct question questions[MOST_ASKERS];
    size_t question_count, being_answered;

    /* Watching the store. */
    rw_time next_look;
    uint64_t noticed[MOST_NOTICES]; /* topics, in this round */
    size_t notice_count;
};

void observer_open(struct observer *observer, const struct job *job);
void observer_close(struct observer *observer);

/* Call this before a round is freed. */
void observer_forget_round(struct observer *observer);

/* Call observer_advance when the descriptor is readable, and at the deadline. */
int observer_fd(const struct observer *observer);
rw_time observer_deadline(const struct observer *observer);
void observer_advance(struct observer *observer, const struct scene *scene);

/* Takes a QUESTION or an ANSWER. */
void observer_hear(struct observer *observer, const struct message *message);
