#include "common/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/spelling.h"
#include "common/say.h"

bool flag_begins_with(const char *name, struct rw_span typed)
{
    for (size_t i = 0; i < typed.length; i++)
        if (name[i] != (typed.start[i] == '_' ? '-' : typed.start[i]))
            return false;
    return true;
}

static struct rw_guess guess_option(const struct command *command, struct rw_span typed)
{
    struct rw_guess guess = {.typed = typed};
    FOR_EACH_GROUP(group, command)
        FOR_EACH_TAKEN(option, group, command)
            rw_guess_consider(&guess, option->name);
    rw_guess_consider(&guess, "help");
    return guess;
}

/* The end of a message on a word that is no option. */
static rw_error advice_on(const struct command *command, struct rw_span typed)
{
    struct rw_guess guess = guess_option(command, typed);
    return rw_guess_question(&guess, "--", "; --help lists them");
}

static const struct rw_option *find_long(const struct command *command, struct rw_span typed,
                                         rw_error *error)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer candidates = {0};
    const struct rw_option *found = NULL;
    size_t count = 0;
    FOR_EACH_GROUP(group, command) {
        FOR_EACH_OPTION(option, group) {
            if (!flag_begins_with(option->name, typed))
                continue;
            if (!option->name[typed.length])
                return option;
            if (group->abbreviates) {
                found = option;
                rw_buffer_printf(&candidates, "%s--%s", count++ ? ", " : "", option->name);
            }
        }
    }
    if (count == 0)
        rw_error_set(error, "there is no option --%.*s%s", (int)typed.length, typed.start,
                     advice_on(command, typed).text);
    if (count > 1)
        rw_error_set(error, "--%.*s could mean %s", (int)typed.length, typed.start,
                     rw_buffer_text(&candidates));
    return count == 1 ? found : NULL;
}

/* A negative number is a value, and so is a lone dash. */
static bool is_flag(const char *word)
{
    return word && word[0] == '-' && word[1] && !(word[1] >= '0' && word[1] <= '9');
}

const struct rw_option *command_find_option(const struct command *command, const char *word,
                                            rw_error *error)
{
    if (!is_flag(word))
        return NULL;
    if (word[1] == '-')
        return find_long(command, (struct rw_span){word + 2, strcspn(word, "=") - 2}, error);
    /* -tee and -role lack a dash. No letter takes a value that would spell such a name. */
    struct rw_span typed = {word, strcspn(word, "=")};
    struct rw_guess guess = guess_option(command, typed);
    bool is_long = guess.count > 0 && guess.cost == 0;
    FOR_EACH_GROUP(group, command)
        FOR_EACH_OPTION(option, group)
            if (option->letter == word[1] && !is_long)
                return option;
    rw_error_set(error, "there is no option %.*s%s", (int)typed.length, typed.start,
                 advice_on(command, typed).text);
    return NULL;
}

/* Reads the flag that is `word`. If the next word is its value, moves the operands past that. */
static bool take_flag(struct command_line *line, const char *word, rw_error *error)
{
    const struct rw_option *option = command_find_option(line->command, word, error);
    if (!option)
        return false;
    if (!command_takes(line->command, option))
        return rw_fail(error, "--%s is for 'rankwire run', and means nothing to %s; leave it out",
                       option->name, line->command->name);
    size_t name_end = word[1] == '-' ? strcspn(word, "=") : 2;
    const char *text = word[name_end] ? word + name_end + (word[name_end] == '=') : NULL;
    if (text && !option->argument)
        return rw_fail(error, "--%s takes no value", option->name);
    if (!text)
        text = option->implied;
    if (!text && option->argument) {
        bool has_next = *line->operands && !is_flag(*line->operands);
        if (!has_next && *option->argument != '[')
            return rw_fail(error, "--%s needs a value: %s", option->name, option->argument);
        text = has_next ? *line->operands++ : "";
    }
    line->flags[line->flag_count++] = (struct flag){option, text ? text : "1"};
    return true;
}

/* As in torchrun, --help may be abbreviated down to --h. */
static bool asks_for_help(const char *word)
{
    return strcmp(word, "-h") == 0 || (strlen(word) > 2 && rw_starts_with("--help", word));
}

bool command_line_parse(struct command_line *line, rw_error *error)
{
    size_t count = 0;
    while (line->words[count])
        count++;
    line->flags = must(calloc(count + 1, sizeof *line->flags));
    for (line->operands = line->words; is_flag(*line->operands);) {
        const char *word = *line->operands++;
        if (strcmp(word, "--") == 0)
            break;
        line->wants_help = asks_for_help(word);
        if (line->wants_help)
            return true;
        if (!take_flag(line, word, error))
            return false;
    }
    if (line->command->if_no_operand && !*line->operands)
        return rw_fail(error, "%s", line->command->if_no_operand);
    return line->command->operands || !*line->operands ||
           rw_fail(error, "'%s' is not an option%s", *line->operands,
                   advice_on(line->command, rw_span_of(*line->operands)).text);
}

void command_line_free(struct command_line *line)
{
    free(line->flags);
}

void command_select_variables(const struct command *command, const struct rw_env *env,
                              struct rw_env *empty)
{
    rw_env_copy(empty, env);
    FOR_EACH_GROUP(group, command)
        FOR_EACH_OPTION(option, group)
            if (option->variable && !command_takes(command, option))
                rw_env_unset(empty, option->variable);
    need_memory(!empty->failed);
}

struct option_value option_from_flag(const struct command_line *line,
                                     const struct rw_option *option)
{
    struct option_value value = {.option = option};
    for (size_t i = 0; i < line->flag_count; i++)
        if (line->flags[i].option == option)
            value.text = line->flags[i].text;
    if (value.text)
        snprintf(value.origin, sizeof value.origin, "--%s", option->name);
    return value;
}

/* To torchrun an empty PET_ variable is an empty value. Any other empty one counts as unset. */
static void fall_back_on(struct option_value *value, const struct rw_env *env, const char *variable)
{
    if (value->text || !variable)
        return;
    value->text = (rw_starts_with(variable, "PET_") ? rw_env_get : rw_env_nonempty)(env, variable);
    rw_copy_text(value->origin, sizeof value->origin, value->text ? variable : "");
}

static struct option_value look_up(const struct command_line *line, const struct rw_option *option)
{
    struct option_value value = option_from_flag(line, option);
    fall_back_on(&value, line->env, option->variable);
    if (option->may_be_empty && !option_is_given(&value))
        value.text = NULL;
    fall_back_on(&value, line->env, option->second_variable);
    return value;
}

void options_collect(const struct command_line *line, const struct option_group *groups,
                     void *values)
{
    for (; groups->options; groups++)
        FOR_EACH_OPTION(option, groups)
            if (option->keeps_origin)
                *(struct option_value *)((char *)values + option->offset) = look_up(line, option);
}

static bool read_option(const struct command_line *line, const struct rw_option *option,
                        void *member, rw_error *error)
{
    struct option_value *value = option->keeps_origin ? member : &(struct option_value){0};
    if (!value->text)
        *value = look_up(line, option);
    value->or_default = value->text ? value->text : option->preset;
    return !value->or_default ||
           rw_option_parse(option, value->or_default, value->origin,
                           option->keeps_origin ? &value->number : member, error);
}

bool options_read(const struct command_line *line, const struct option_group *groups, void *values,
                  rw_error *error)
{
    for (; groups->options; groups++)
        FOR_EACH_OPTION(option, groups)
            if (!groups->is_request &&
                !read_option(line, option, (char *)values + option->offset, error))
                return false;
    return true;
}
