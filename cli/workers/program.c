#include "workers/program.h"

#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/install.h"
#include "base/spelling.h"
#include "common/say.h"
#include "logs/template.h"

static const char *const python_names[] = {"python3", "python", NULL};

static bool is_executable(const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return false;
    errno = EISDIR;
    return !S_ISDIR(file.st_mode) && access(path, X_OK) == 0;
}

/* Looks through a list of folders for the first that has any of `names`. */
static bool search(const char *folders, const char *const *names, char found[PATH_MAX])
{
    for (struct rw_span folder; rw_next_field(&folders, ':', &folder);) {
        for (const char *const *name = names; *name; name++) {
            snprintf(found, PATH_MAX, "%.*s%s%s", (int)folder.length, folder.start,
                     folder.length ? "/" : "./", *name);
            if (is_executable(found))
                return true;
        }
    }
    return false;
}

const char *program_search_path(const struct rw_env *env)
{
    const char *path = rw_env_get(env, "PATH");
    return path ? path : "/usr/local/bin:/usr/bin:/bin";
}

static int find_command(struct program *program, const char *name, const struct rw_env *env,
                        rw_error *error)
{
    program->name = name;
    if (strchr(name, '/')) {
        rw_copy_text(program->path, sizeof program->path, name);
        if (is_executable(name))
            return 0;
        rw_error_set_errno(error, "cannot run %s", name);
        return exit_status_for(errno);
    }
    if (search(program_search_path(env), (const char *[]){name, NULL}, program->path))
        return 0;
    rw_error_set(error, "cannot run %s: it is not on the PATH%s", name,
                 access(name, F_OK) == 0 ? "; for the one in this folder, put ./ before it" : "");
    return EXIT_NOT_FOUND;
}

/* Cuts the last part off a path. */
static char *to_folder(char *path)
{
    char *slash = strrchr(path, '/');
    *(slash ? slash : path) = '\0';
    return path;
}

bool program_find_tool(const char *program, const char *name, const char *search_path,
                       char path[PATH_MAX])
{
    const char *names[] = {name, NULL};
    char folder[PATH_MAX];
    rw_copy_text(folder, sizeof folder, program);
    return (*to_folder(folder) && search(folder, names, path)) || search(search_path, names, path);
}

/* Which Python */

static bool has_file(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && access(path, F_OK) == 0;
}

/* Gives PREFIX/lib/python3.N, if an installer has recorded our package below it. */
static bool find_installation(const char *prefix, char library[PATH_MAX])
{
    RW_AUTO(rw_buffer_free) struct rw_buffer pattern = {0};
    for (const char *c = prefix; *c; c++)
        rw_buffer_printf(&pattern, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
    rw_buffer_printf(&pattern, "/lib*/python3*/site-packages/rankwire-[0-9]*.dist-info");
    need_memory(!pattern.failed);
    glob_t records = {0};
    bool found = glob(rw_buffer_text(&pattern), 0, NULL, &records) == 0;
    /* The last, since conda keeps a link named python3.1 beside python3.12. */
    if (found)
        rw_copy_text(library, PATH_MAX,
                     to_folder(to_folder(records.gl_pathv[records.gl_pathc - 1])));
    globfree(&records);
    return found;
}

/* The Python of the environment into which pip installed the command, as torchrun would take. */
static bool find_own_python(char found[PATH_MAX])
{
    char bin[PATH_MAX], prefix[PATH_MAX], library[PATH_MAX];
    if (!rw_find_program(bin))
        return false;
    rw_copy_text(prefix, sizeof prefix, to_folder(bin));
    if (!find_installation(to_folder(prefix), library))
        return false;
    /* pipx and `uv tool` make an environment for the command alone, without the user's packages. */
    if (has_file(prefix, "pipx_metadata.json") || has_file(prefix, "uv-receipt.toml"))
        return false;
    if (has_file(prefix, "pyvenv.cfg"))
        return search(bin, python_names, found);
    /* ~/.local and a distribution's /usr/local have packages but no standard library, so a Python
     * that lies there is another one. A real prefix may hold several releases. */
    return has_file(library, "os.py") &&
           search(bin, (const char *[]){strrchr(library, '/') + 1, NULL}, found);
}

int program_find_python(struct program *program, const struct rw_env *env, rw_error *error)
{
    const char *given = rw_env_nonempty(env, "PYTHON_EXEC");
    if (given) {
        int status = find_command(program, given, env, error);
        if (status != 0)
            rw_error_prefix(error, "PYTHON_EXEC is wrong");
        return status;
    }
    program->name = program->path;
    const char *caller = rw_env_nonempty(env, CALLING_PYTHON_VARIABLE);
    if (caller) {
        rw_copy_text(program->path, sizeof program->path, caller);
        if (is_executable(caller))
            return 0;
        rw_error_set_errno(error, "cannot run %s, the Python of 'python -m rankwire'", caller);
        return EXIT_NOT_FOUND;
    }
    if (find_own_python(program->path) ||
        search(program_search_path(env), python_names, program->path))
        return 0;
    rw_error_set(error, "there is no python3 on the PATH; set PYTHON_EXEC to the one to use");
    return EXIT_NOT_FOUND;
}

/* The command line */

/* Of the files beside it. */
static rw_error ask_of_nearest_file(const char *path)
{
    enum { MOST_FILES = 4096 };
    RW_AUTO(rw_strings_free) struct rw_strings names = {0};
    const char *name = basename(path);
    rw_error folder = rw_words("%.*s", (int)(name - path), path);
    DIR *files = opendir(*folder.text ? folder.text : ".");
    for (const struct dirent *file; files && names.count < MOST_FILES && (file = readdir(files));)
        if (file->d_type != DT_DIR && strcmp(file->d_name, name) != 0)
            rw_strings_add(&names, "%s", file->d_name);
    if (files)
        closedir(files);
    struct rw_guess guess = {.typed = rw_span_of(name)};
    for (size_t i = 0; i < names.count; i++)
        rw_guess_consider(&guess, names.at[i]);
    return rw_guess_question(&guess, folder.text, ".");
}

static const char *remedy_for(const char *script)
{
    static const char *const long_dashes[] = {"\u2013", "\u2014", "\u2212", NULL};
    if (rw_starts_with_any(script, long_dashes))
        return "If that is an option, type its dashes again: a text editor has changed them.";
    for (const struct engine *engine = engines; engine->name; engine++)
        if (strcasecmp(engine->name, basename(script)) == 0)
            return "For an inference engine, use 'rankwire serve' in place of 'rankwire run'.";
    if (rw_name_position(python_names, basename(script)) >= 0)
        return "Leave out Python's name: rankwire starts the script with Python.";
    return "Every host needs it, at that path. For a module use -m, and for a program --no-python.";
}

int program_check_script(const char *script, rw_error *error)
{
    char folder[PATH_MAX];
    if (access(script, R_OK) == 0 || strchr(script, '$')) /* That may differ for each rank. */
        return 0;
    int status = exit_status_for(errno);
    rw_error_set_errno(error, "cannot read the script %s", script);
    if (script[0] != '/' && getcwd(folder, sizeof folder))
        rw_error_set(error, "%s (in %s)", error->text, folder);
    rw_error_set(error, "%s%s\n%s", error->text,
                 status == EXIT_NOT_FOUND ? ask_of_nearest_file(script).text : ".",
                 remedy_for(script));
    return status;
}

int program_find(struct program *program, const struct job_config *config, const struct rw_env *env,
                 rw_error *error)
{
    if (config->program_kind == NOT_PYTHON)
        return find_command(program, config->program[0], env, error);
    int status =
        config->program_kind == PYTHON_SCRIPT ? program_check_script(config->program[0], error) : 0;
    if (status == EXIT_NOT_FOUND && config->preload && !strchr(config->program[0], '/') &&
        !strstr(config->program[0], ".py"))
        rw_error_set(error, "%s\nIf that is what to import, write --preload=%s.", error->text,
                     config->program[0]);
    return status != 0 ? status : program_find_python(program, env, error);
}

char **program_arguments(const struct program *program, const struct job_config *config,
                         int local_rank)
{
    RW_AUTO(rw_env_free) struct rw_env values = {0};
    rw_env_set(&values, "local_rank", "%d", local_rank);
    size_t count = 0;
    while (config->program[count])
        count++;

    char **arguments = must(calloc(count + 4, sizeof *arguments)), **next = arguments;
    *next++ = must(strdup(program->name));
    if (config->program_kind != NOT_PYTHON)
        *next++ = must(strdup("-u"));
    if (config->program_kind == PYTHON_MODULE)
        *next++ = must(strdup("-m"));
    for (size_t i = config->program_kind == NOT_PYTHON; i < count; i++)
        *next++ = template_fill(config->program[i], &values);
    return arguments;
}

void program_free_arguments(char **arguments)
{
    for (char **argument = arguments; *argument; argument++)
        free(*argument);
    free(arguments);
}
