/* Where the output of one attempt's workers goes: --redirects, --tee and their filters. */
#pragma once

#include "job/config.h"
#include "job/logs.h"
#include "job/protocol.h"
#include "job/stream.h"

struct output {
    int rank_count;
    struct stream (*streams)[2]; /* by local rank: standard output, standard error */
    int (*worker_fds)[2];        /* what each worker gets; -1 to inherit */
    int filtered_files[2];
    int epoll;
};

/* Close it whatever happens. */
bool output_open(struct output *output, const struct job_config *config, const struct logs *logs,
                 const struct seat *seat, const char *host_name, int rank_count, rw_error *error);

/* Once the workers have their ends, ours would keep the pipes from ever closing. */
void output_close_worker_fds(struct output *output);

/* Call this when `epoll` is readable, unless the writer is full. */
void output_pump(struct output *output);

/* When a rank was last seen to write, or 0. Accepts a zeroed output. */
rw_time output_written_at(const struct output *output, int local_rank);

/* Gives the workers' terminals the size of ours. */
void output_resize(const struct output *output);

/* Leaves a process behind for each pipe, so that whatever outlives the job can go on writing. */
void output_abandon(struct output *output);

/* Accepts a zeroed output. */
void output_close(struct output *output);
