/* selftest's report: how it grows, what it comes to, and its words. All of it is pure. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

json_t *results_new(void);

/* For the checks that never came, as Python ended early or was stopped. */
json_t *results_new_interruption(const char *why);

/* Sets the report's "result" from its checks, and gives the exit status. */
int results_conclude(json_t *report);

/* Each adds lines that are safe on a terminal. */
void results_word_machine(const json_t *report, struct rw_buffer *text);
void results_word_check(const json_t *check, struct rw_buffer *text);
void results_word_conclusion(const json_t *report, struct rw_buffer *text);
