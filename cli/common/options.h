/*
 * Commands, and the reading of their options from rows (place/option.h). getopt_long will not do:
 * to take torchrun's place we must read a command line as Python's argparse does, fall back on
 * variables, and remember where each value came from.
 */
#pragma once

#include "base/environment.h"
#include "base/text.h"
#include "place/option.h"

/* A list of groups ends with one that has no options, and may go on in `more`. */
struct option_group {
    const char *title; /* NULL to stay under the one before */
    const struct rw_option *options;
    bool is_request; /* whether they are the library's, and so fill an rw_request */
    /* Whether a unique prefix will do. Only torchrun's flags allow it: otherwise each new option
     * of ours could break somebody's abbreviation. */
    bool abbreviates;
    const struct option_group *more;
};

#define FOR_EACH_GROUP(group, command)                                    \
    for (const struct option_group *(group) = (command)->groups; (group); \
         (group) = (group)[1].options ? (group) + 1 : (group)[1].more)

#define FOR_EACH_OPTION(option, group) \
    for (const struct rw_option *(option) = (group)->options; (option)->name; (option)++)

#define JSON_OPTION(at)                                 \
    {                                                   \
        "json", NULL, NULL, "print JSON", RW_SWITCH, at \
    }

struct command_line;

struct command {
    const char *name, *summary;
    const char *operands; /* as the usage shows what follows the options; NULL if nothing may */
    const char *if_no_operand; /* the message; NULL if they may be left out */
    const char *description;
    const struct option_group *groups;
    const char *const *without; /* the names of options in those that it does not take, or NULL */
    /* Returns the exit status. If that is not 0, what it left in `error` is said. */
    int (*run)(const struct command_line *line, rw_error *error);
};

static inline bool command_takes(const struct command *command, const struct rw_option *option)
{
    return !command->without || rw_name_position(command->without, option->name) < 0;
}

/* That option or the next of its group that the command takes; else the group's end. */
static inline const struct rw_option *next_taken(const struct command *command,
                                                 const struct rw_option *option)
{
    while (option->name && !command_takes(command, option))
        option++;
    return option;
}

#define FOR_EACH_TAKEN(option, group, command)                                                     \
    for (const struct rw_option *(option) = next_taken(command, (group)->options); (option)->name; \
         (option) = next_taken(command, (option) + 1))

/* For `return command_fail(EXIT_USAGE, error, "...")` in such a function. */
#define command_fail(status, ...) (rw_error_set(__VA_ARGS__), status)

struct flag {
    const struct rw_option *option;
    const char *text; /* "1" for a switch */
};

struct command_line {
    const struct command *command;
    const struct rw_env *env;
    char **words;    /* all that follow the command's name */
    char **operands; /* those that follow the options */
    struct flag *flags;
    size_t flag_count;
    bool wants_help;
};

/* Given the first three members, reads options up to "--", --help or the first other word.
 * Underscores in a flag count as dashes. Free it whatever happens. */
bool command_line_parse(struct command_line *line, rw_error *error);
void command_line_free(struct command_line *line);

/* Whether a flag's name begins with what was typed, in which underscores count as dashes. */
bool flag_begins_with(const char *name, struct rw_span typed);

/* The option that a word such as "--tp", "--tp=2" or "-m" names, or NULL. */
const struct rw_option *command_find_option(const struct command *command, const char *word,
                                            rw_error *error);

/* Copies the variables, less those of options that the command does not take. Those may be meant
 * for another command, and so are neither obeyed nor checked. */
void command_select_variables(const struct command *command, const struct rw_env *env,
                              struct rw_env *empty);

/* The member of an option of which it matters whether it was given, and how. */
struct option_value {
    const struct rw_option *option;
    const char *text;       /* NULL if nothing was given */
    char origin[48];        /* "--nnodes" or "PET_NNODES", for messages */
    const char *or_default; /* the text, or else the row's default */
    union {                 /* what that means, by the row's type */
        const char *unparsed;
        bool on;
        rw_time seconds;
        int number;
    };
};

/* The last use of an option's flag, whatever its variable says. */
struct option_value option_from_flag(const struct command_line *line,
                                     const struct rw_option *option);

/* Fills the zeroed struct that some groups describe, leaving out the library's, and `more`. */
bool options_read(const struct command_line *line, const struct option_group *groups, void *values,
                  rw_error *error);

/* Only notes each option_value's text and origin. options_read keeps a text that is there, so
 * that another source can fill in some between the two. */
void options_collect(const struct command_line *line, const struct option_group *groups,
                     void *values);

/* An empty value counts as none. */
static inline bool option_is_given(const struct option_value *value)
{
    return value->text && *value->text;
}

/* Always false: says that the value is wrong, and what is `wanted`. */
static inline bool option_reject(const struct option_value *value, const char *wanted,
                                 rw_error *error)
{
    return rw_option_reject(value->origin, value->text, wanted, error);
}
