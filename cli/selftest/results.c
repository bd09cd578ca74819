#include "selftest/results.h"

#include "base/install.h"
#include "common/say.h"
#include "rankwire.h"

enum { SCHEMA = 1, EXIT_FAILED = 1 };

json_t *results_new(void)
{
    return must(json_pack("{si ss so sn sn sn s[] sn}", "schema", SCHEMA, "version", rw_version(),
                          "commit", rw_json_line(rw_commit()), "result", "seconds", "machine",
                          "checks", "topology"));
}

json_t *results_new_interruption(const char *why)
{
    return must(json_pack("{ss ss ss so sn si}", "part", "selftest", "subject", "the rest",
                          "result", "unfinished", "detail", rw_json_printable(why), "output",
                          "seconds", 0));
}

static size_t count_with(const json_t *report, const char *result)
{
    size_t count = 0, i;
    const json_t *check;
    json_array_foreach(json_object_get(report, "checks"), i, check)
        count += strcmp(rw_json_text(check, "result"), result) == 0;
    return count;
}

/* A test in which nothing could be checked has not passed. */
int results_conclude(json_t *report)
{
    bool has_failed = count_with(report, "failed") > 0;
    bool is_whole = count_with(report, "unfinished") == 0 && count_with(report, "passed") > 0;
    const char *result = has_failed ? "failed" : is_whole ? "passed" : "unfinished";
    must(rw_json_set(report, "result", json_string(result)));
    return has_failed ? EXIT_FAILED : is_whole ? 0 : EXIT_REFUSED;
}

static void add_line(struct rw_buffer *line, struct rw_buffer *text)
{
    rw_buffer_add_printable(text, rw_buffer_text(line), line->length);
    rw_buffer_printf(text, "\n");
    text->failed |= line->failed;
    rw_buffer_free(line);
}

/* Such as "8 x H100, 1 x T400". */
static void add_models(const json_t *models, struct rw_buffer *line)
{
    size_t count = json_array_size(models);
    for (size_t first = 0, next = 0; first < count; first = next) {
        const json_t *model = json_array_get(models, first);
        while (next < count && json_equal(json_array_get(models, next), model))
            next++;
        rw_buffer_printf(line, "%s%zu x %s", first ? ", " : "", next - first,
                         json_is_string(model) ? json_string_value(model) : "?");
    }
    if (count == 0)
        rw_buffer_printf(line, "no accelerator");
}

void results_word_machine(const json_t *report, struct rw_buffer *text)
{
    static const struct {
        const char *key, *before;
    } facts[] = {{"sysroot", " in RANKWIRE_SYSROOT="},
                 {"cuda_driver", ", CUDA driver "},
                 {"architecture", "; "},
                 {"libc", ", "},
                 {"python", "; Python "},
                 {"pytorch", ", PyTorch "}};
    const json_t *machine = json_object_get(report, "machine");
    struct rw_buffer line = {0};
    add_models(json_object_get(machine, "devices"), &line);
    for (size_t i = 0; i < RW_COUNT(facts); i++)
        if (*rw_json_text(machine, facts[i].key))
            rw_buffer_printf(&line, "%s%s", facts[i].before, rw_json_text(machine, facts[i].key));
    rw_buffer_printf(&line, "\n");
    add_line(&line, text);
}

void results_word_check(const json_t *check, struct rw_buffer *text)
{
    const char *result = rw_json_text(check, "result");
    struct rw_buffer line = {0};
    rw_buffer_printf(&line, "%-10s  %-11s  %s: %s", strcmp(result, "failed") ? result : "FAILED",
                     rw_json_text(check, "part"), rw_json_text(check, "subject"),
                     rw_json_text(check, "detail"));
    add_line(&line, text);
}

void results_word_conclusion(const json_t *report, struct rw_buffer *text)
{
    size_t unfinished = count_with(report, "unfinished");
    rw_buffer_printf(text, "\n%zu passed, %zu failed, %zu unchecked", count_with(report, "passed"),
                     count_with(report, "failed"), count_with(report, "unchecked"));
    if (unfinished)
        rw_buffer_printf(text, ", %zu unfinished", unfinished);
    rw_buffer_printf(text, ", in %.0f s.\n", rw_json_real(report, "seconds"));
}
