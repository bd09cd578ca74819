/* The commands, one in each file of this folder. main.c lists them. */
#pragma once

#include "common/placement.h"
#include "common/say.h"
#include "job/job.h"

/* What the commands that only print are asked for. Each has rows for some of the members. */
struct query {
    struct option_value nproc, format;
    bool explain, json, svg, stacks, watch;
};

#define QUERY(member) .offset = offsetof(struct query, member)

/* run.c: starts a job that has been read, here or on its list of hosts. Gives the exit status. */
int start_job(struct job *job, const struct command_line *line, rw_error *error);

extern const struct command run_command, exec_command, serve_command, plan_command, whoami_command,
    topo_command, doctor_command, status_command, selftest_command;
