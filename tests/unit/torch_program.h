/*
 * A simulated job of four ranks, from a line of text for each:
 *
 *     all_reduce @01 x16 Half async; wait; send 1 batched; recv 2 batched; compute 30; sleep
 *
 * "@01" is the group of ranks 0 and 1, and "x16 Half" the tensor.
 */
#pragma once

#include "torch_job.h"

#define RANKS 4

void add_program(struct job *job, int rank, const char *program);

/* Each rank runs `common`, and then its own. */
struct job job_of(enum backend backend, const char *common, const char *const *programs);

#define JOB(backend, ...) job_of(backend, "all_reduce; compute 1", (const char *[]){__VA_ARGS__})
#define ALL(program) program, program, program, program
