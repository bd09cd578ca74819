/* `rankwire selftest`: checks rankwire against this machine's driver and PyTorch. */
#include "selftest/selftest.h"
#include "cmd/commands.h"

#define AT(member) .offset = offsetof(struct selftest_options, member)

static bool is_list_of_parts(const char *text)
{
    struct rw_span name;
    for (const char *rest = text; rw_next_field(&rest, ',', &name);) {
        const char *const *part = selftest_parts;
        while (*part && !rw_span_is(name, *part))
            part++;
        if (!*part)
            return false;
    }
    return true;
}

static const struct rw_option options[] = {
    JSON_OPTION(AT(as_json)),
    {"report", "FILE", NULL, "a new file for the report, in place of one in this folder", RW_TEXT,
     AT(report_file)},
    {"only", "PARTS", NULL, "some of devices,masks,topology,collectives,hang", RW_TEXT, AT(only),
     .choices = selftest_parts, .is_valid = is_list_of_parts,
     .wanted = "some of devices, masks, topology, collectives and hang, with commas between"},
    {"timeout", "SECONDS", NULL, "for the whole test", RW_SECONDS, AT(timeout), .low = 1,
     .preset = "110"},
    {0},
};

static const struct option_group groups[] = {{"Options", .options = options}, {0}};

static int run(const struct command_line *line, rw_error *error)
{
    struct selftest_options own = {0};
    return options_read(line, groups, &own, error) ? selftest_main(&own, line->env, error)
                                                   : EXIT_USAGE;
}

const struct command selftest_command = {
    .name = "selftest",
    .summary = "check rankwire itself against this machine's driver and PyTorch",
    .description =
        "Checks what rankwire makes of this machine against the driver, PyTorch and the vendor's\n"
        "tool, runs small jobs on the visible devices, and writes a report without secrets.",
    .groups = groups,
    .run = run,
};
