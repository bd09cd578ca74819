#include "torch_program.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

/* Every job has these, beside the default group. */
static const struct {
    const char *name;
    struct job_group members;
} groups[] = {
    {"@01", {0, 1, 2}}, {"@23", {2, 1, 2}},    {"@02", {0, 2, 2}},  {"@13", {1, 2, 2}},
    {"@12", {1, 1, 2}}, {"@12too", {1, 1, 2}}, {"@all", {0, 1, 4}},
};

static enum verb verb_of(const char *word)
{
    static const char *const verbs[] = {"",     "send",           "recv",  "new_group", "wait",
                                        "item", "compute",        "sleep", "hold_gil",  "stop",
                                        "exit", "endless_kernel", NULL};
    return (enum verb)RW_MAX(rw_name_position(verbs, word), COLLECTIVE);
}

static void read_word(struct step *step, const char *word)
{
    int64_t number = 0;
    for (size_t i = 0; i < RW_COUNT(groups); i++)
        if (strcmp(word, groups[i].name) == 0)
            step->group = (int)i + 1;
    if (word[0] == 'x' && rw_parse_integer(word + 1, 0, 999, &number))
        step->elements = (int)number;
    else if (step->verb == COMPUTE && rw_parse_integer(word, 0, 999, &number))
        step->seconds = (double)number;
    else if (rw_parse_integer(word, 0, RANKS, &number))
        step->peer = (int)number;
    else if (isupper((unsigned char)word[0]))
        rw_copy_text(step->type, sizeof step->type, word);
    step->is_async |= strcmp(word, "async") == 0;
    step->is_batched |= strcmp(word, "batched") == 0;
}

void add_program(struct job *job, int rank, const char *program)
{
    char copy[512];
    rw_copy_text(copy, sizeof copy, program);
    for (char *rest = copy, *text; (text = strsep(&rest, ";"));) {
        text += *text == ' ';
        const char *first = strsep(&text, " ");
        struct step step = {verb_of(first), .type = "Float", .elements = 8};
        rw_copy_text(step.operation, sizeof step.operation, first);
        while (text)
            read_word(&step, strsep(&text, " "));
        job_add_step(job, rank, step);
    }
}

struct job job_of(enum backend backend, const char *common, const char *const *programs)
{
    struct job job = job_new(backend, RANKS);
    for (size_t i = 0; i < RW_COUNT(groups); i++)
        job_add_group(&job, groups[i].members.first, groups[i].members.stride,
                      groups[i].members.count);
    for (int rank = 0; rank < RANKS; rank++) {
        add_program(&job, rank, common);
        add_program(&job, rank, programs[rank]);
    }
    return job;
}
