/* Which of this host's connections to the store belong to which rank. For a helper. */
#pragma once

#include "status/inspect.h"
#include "status/lines.h"
#include "status/processes.h"

void connections_describe(const struct inspection *task, const struct processes *processes,
                          rw_time deadline, struct lines *lines);
