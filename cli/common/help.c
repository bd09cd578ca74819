#include "common/help.h"

#include <ctype.h>
#include <string.h>

#define USAGE "rankwire %s [OPTION...]%s"
#define USAGE_OF(command) (command)->name, (command)->operands ? (command)->operands : ""

struct synopsis {
    char text[96];
};

/* "-t, --tee STREAMS" */
static struct synopsis synopsis_of(const struct rw_option *option)
{
    struct synopsis synopsis;
    snprintf(synopsis.text, sizeof synopsis.text, "%s--%s%s%s",
             option->letter ? (char[]){'-', option->letter, ',', ' ', '\0'} : "", option->name,
             option->argument && !option->implied ? " " : "",
             option->argument ? option->argument : "");
    return synopsis;
}

/* --help */

void print_overview(const struct command *const *commands, FILE *to)
{
    fprintf(to, "usage: rankwire COMMAND [OPTION...]\n\n");
    for (; *commands; commands++)
        fprintf(to, "  %-8s %s\n", (*commands)->name, (*commands)->summary);
    fprintf(to, "\n'rankwire COMMAND --help' lists a command's options.\n");
    fprintf(to, "'rankwire --print-completion bash|zsh' prints that shell's completion.\n");
}

static void print_option(const struct rw_option *option)
{
    enum { HELP_COLUMN = 32 };
    int width = printf("  %s", synopsis_of(option).text);
    if (width + 2 > HELP_COLUMN) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s", HELP_COLUMN - width, "",
           option->help ? option->help : rw_list_choices(option->choices, NULL).text);
    if (option->help && option->preset)
        printf(" (%s)", option->preset);
    putchar('\n');
}

void print_help(const struct command *command)
{
    printf("usage: " USAGE "\n\n%s\n", USAGE_OF(command), command->description);
    FOR_EACH_GROUP(group, command) {
        if (group->title)
            printf("\n%s:\n", group->title);
        FOR_EACH_TAKEN(option, group, command)
            print_option(option);
    }
}

/* The manual page and the flag reference */

/* Prints text with a backslash before each of the `special` characters. */
static void print_escaped(const char *text, const char *special)
{
    for (; *text; text++)
        printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
}

static void print_meaning(const struct rw_option *option, const char *special)
{
    if (!option->manual)
        putchar(toupper(*option->help));
    print_escaped(option->manual ? option->manual : option->help + 1, special);
    fputs(option->manual ? "" : ".", stdout);
    if (option->type == RW_CHOICE)
        printf(" One of %s.", rw_list_choices(option->choices, NULL).text);
    if (option->preset) {
        fputs(" Default: ", stdout);
        print_escaped(option->preset, special);
        putchar('.');
    }
}

static void print_man_command(const struct command *command)
{
    printf(".SH RANKWIRE ");
    for (const char *c = command->name; *c; c++)
        putchar(toupper(*c));
    printf("\n.B " USAGE "\n.PP\n", USAGE_OF(command));
    /* To roff, a line that begins with a dot or a quote is a request. */
    for (const char *c = command->description; *c; c++)
        printf("%s%c", *c == '-' ? "\\" : strchr(".'", *c) ? "\\&" : "", *c);
    FOR_EACH_GROUP(group, command) {
        if (group->title)
            printf("\n.SS %s", group->title);
        FOR_EACH_TAKEN(option, group, command) {
            printf("\n.TP\n.B ");
            print_escaped(synopsis_of(option).text, "-");
            putchar('\n');
            print_meaning(option, "-");
            if (option->variable)
                printf("\nVariable:\n.B %s", option->variable);
            if (option->second_variable)
                printf("\nor\n.B %s", option->second_variable);
        }
    }
    putchar('\n');
}

int print_manual(const struct command *const *commands)
{
    printf(".TH RANKWIRE 1 \"\" \"rankwire %s\"\n.SH NAME\n"
           "rankwire \\- place the ranks of a distributed job, prove its network and start it\n"
           ".SH SYNOPSIS\n.B rankwire\n.I command\n.RI [ option ...]\n"
           ".br\n.B rankwire \\-\\-print\\-completion bash|zsh\n.br\n.B rankwire \\-\\-version\n"
           ".SH DESCRIPTION\n"
           "rankwire puts every rank on the right accelerator, NIC and cores. Its commands:\n",
           rw_version());
    for (size_t i = 0; commands[i]; i++)
        printf(".TP\n.B %s\n%s\n", commands[i]->name, commands[i]->summary);
    for (; *commands; commands++)
        print_man_command(*commands);
    puts(".SH EXIT STATUS\nThat of the first rank that failed, or 128 + N if signal N ended it;\n"
         "2 for wrong usage; 125 where rankwire refuses or fails; 126 and 127 as in the shell.");
    return 0;
}

static void print_markdown_row(const struct rw_option *option)
{
    printf("| `");
    print_escaped(synopsis_of(option).text, "|");
    printf(option->variable ? "` | `%s`" : "` | %s", option->variable ? option->variable : "none");
    if (option->second_variable)
        printf(" or `%s`", option->second_variable);
    printf(" | ");
    print_meaning(option, "|*$");
    printf(" |\n");
}

/* A group that several commands take is listed under the first. */
static const struct command *first_to_take(const struct command *const *commands,
                                           const struct option_group *wanted)
{
    for (;; commands++)
        FOR_EACH_GROUP(group, *commands)
            if (group == wanted)
                return *commands;
}

static void print_markdown_groups(const struct command *const *commands,
                                  const struct command *command)
{
    FOR_EACH_GROUP(group, command) {
        const struct command *first = first_to_take(commands, group);
        if (first != command) {
            printf("\nIt also takes the flags [above](#rankwire-%s), under \"%s\"%s.\n",
                   first->name, group->title, group[1].options ? " and the headings after it" : "");
            return;
        }
        if (group->title)
            printf("\n### %s\n\n| Flag | Variable | Meaning |\n|---|---|---|\n", group->title);
        FOR_EACH_OPTION(option, group)
            print_markdown_row(option);
    }
}

int print_flag_reference(const struct command *const *commands)
{
    puts("# Flags\n\n<!-- `make flags` writes this page from the option table. -->\n\n"
         "Write a flag as `--name value` or `--name=value`, before the script. Underscores count\n"
         "as dashes. Only torchrun's flags may be abbreviated. The last use of a flag wins, but\n"
         "each `--forward` adds to the others.\n\n"
         "A variable is read where its flag is absent. For a flag with no value, it is 1 or 0.");
    for (size_t i = 0; commands[i]; i++) {
        printf("\n## rankwire %s\n\n    " USAGE "\n\n%s\n", commands[i]->name,
               USAGE_OF(commands[i]), commands[i]->description);
        print_markdown_groups(commands, commands[i]);
        for (const char *const *name = commands[i]->without; name && *name; name++)
            printf("%s`--%s`%s", name == commands[i]->without ? "It does not take " : "", *name,
                   name[1] ? ",\n" : ".\n");
    }
    return 0;
}
