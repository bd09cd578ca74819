/* Shell completion. The shell asks the command itself, which answers from its rows. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "common/help.h"
#include "common/say.h"

static const char for_bash[] = "_rankwire() {\n"
                               "    mapfile -t COMPREPLY < <(\"${1/#\\~/$HOME}\" --complete "
                               "\"${COMP_WORDS[@]:1:COMP_CWORD}\")\n"
                               "}\n"
                               "complete -o default -F _rankwire rankwire\n";

/* It serves both as a file on $fpath and as something to source. */
static const char for_zsh[] =
    "#compdef rankwire\n"
    "_rankwire() {\n"
    "    local -a typed=(\"${(@)words[2,CURRENT]}\") found\n"
    "    compset -P '--*=' && typed[-1]=(\"${typed[-1]%%=*}\" \"${typed[-1]#*=}\")\n"
    "    found=(${(f)\"$(${~words[1]} --complete \"${typed[@]}\")\"})\n"
    "    compadd -a found || _files\n"
    "}\n"
    "if [[ $funcstack[1] = _rankwire ]]; then _rankwire; else compdef _rankwire rankwire; fi\n";

int print_completion_script(const char *shell)
{
    if (!shell || (strcmp(shell, "bash") != 0 && strcmp(shell, "zsh") != 0)) {
        say("--print-completion needs a shell: bash or zsh");
        return EXIT_USAGE;
    }
    fputs(*shell == 'b' ? for_bash : for_zsh, stdout);
    return 0;
}

static void offer(const char *dashes, const char *name, const char *start)
{
    char word[64];
    snprintf(word, sizeof word, "%s%s", dashes, name);
    if (rw_starts_with(word, start))
        puts(word);
}

/* bash makes words of their own of the "=" in --bind=cores and the ":" in --nnodes 2:4. */
static void complete_options(const struct command *command, char **word)
{
    const struct rw_option *wants_value = NULL;
    bool is_glued = false;
    for (; word[1]; word++) {
        if (strcmp(*word, "=") == 0 || strcmp(*word, ":") == 0) {
            is_glued = !wants_value;
        } else if (wants_value || is_glued) {
            wants_value = NULL;
            is_glued = false;
        } else {
            const struct rw_option *option = command_find_option(command, *word, &(rw_error){""});
            if (!option)
                return; /* the script, after which every word is its own */
            wants_value =
                option->argument && !option->implied && !strchr(*word, '=') ? option : NULL;
        }
    }
    if (wants_value && wants_value->type == RW_CHOICE) {
        for (const char *const *choice = wants_value->choices; *choice; choice++)
            offer("", *choice, strcmp(*word, "=") == 0 ? "" : *word);
    } else if (!wants_value && **word == '-') {
        FOR_EACH_GROUP(group, command)
            FOR_EACH_TAKEN(option, group, command)
                offer("--", option->name, *word);
        offer("--", "help", *word);
    }
}

int print_completions(const struct command *const *commands, char **typed)
{
    for (; *typed && *commands; commands++) {
        if (!typed[1])
            offer("", (*commands)->name, *typed);
        else if (strcmp((*commands)->name, *typed) == 0)
            complete_options(*commands, typed + 1);
    }
    return 0;
}
