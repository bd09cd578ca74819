/*
 * `rankwire selftest`. The checks are in _rankwire_selftest/, since most need PyTorch. This side
 * starts them, keeps the deadline and the secrets, and writes a report whatever becomes of them.
 */
#pragma once

#include "base/clock.h"
#include "base/environment.h"
#include "base/error.h"

struct selftest_options {
    const char *report_file;
    const char *only; /* a list of parts; NULL for all */
    rw_time timeout;
    bool as_json;
};

/* In the order in which they run, and then NULL. */
extern const char *const selftest_parts[];

/* Gives the exit status. */
int selftest_main(const struct selftest_options *options, const struct rw_env *env,
                  rw_error *error);
