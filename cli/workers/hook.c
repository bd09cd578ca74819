#include "workers/hook.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/install.h"
#include "python_modules.h"
#include "system/temporary.h"

#define NO_GIL_LIBRARY "rankwire-no-gil.so"
#define PRELOAD_LIBRARY "rankwire-preload.so"

/* Whether Python's own options have it pass over PYTHONPATH or sitecustomize. */
static bool is_isolated(char *const *options)
{
    for (; *options && **options == '-'; options++)
        if (strpbrk(*options, "EIS"))
            return true;
    return false;
}

/* Any other program would keep our PYTHONPATH, or act on it as in ${PYTHONPATH:-/code}. So a
 * wrapper does not count, whatever its name, except for the shims of pyenv and its like. */
bool hook_suits(const struct job *job)
{
    const char *path = job->program.path;
    const struct job_config *config = &job->config;
    char start[128] = "";
    RW_AUTO(rw_close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || read(fd, start, sizeof start - 1) < 0)
        return false;
    start[strcspn(start, "\n")] = '\0';
    bool is_script = rw_starts_with(start, "#!");
    if (rw_starts_with(basename(path), "python") && (!is_script || strstr(path, "/shims/")))
        return config->program_kind != NOT_PYTHON || !is_isolated(config->program + 1);
    return is_script && strstr(start, "python") && !strstr(start, " -");
}

/* Libraries are installed beside rankwire-probe. */
static bool link_library(const char *folder, const char *name)
{
    char helper[PATH_MAX], library[PATH_MAX];
    rw_find_helper(helper);
    snprintf(library, sizeof library, "%.*s%s", (int)(basename(helper) - helper), helper, name);
    RW_AUTO(rw_close) int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return symlinkat(library, fd, name) == 0;
}

/* sitecustomize does what it can without the others, and the package without its library. */
static bool write_modules(const char *folder, bool watches)
{
    static const struct embedded_file hook[] = {HOOK_MODULES}, jax[] = {JAX_MODULES},
                                      watch[] = {WATCH_MODULES};
    if (!temporary_folder_fill(folder, hook, RW_COUNT(hook)))
        return false;
    temporary_folder_fill(folder, jax, RW_COUNT(jax));
    if (watches && temporary_folder_fill(folder, watch, RW_COUNT(watch)))
        link_library(folder, NO_GIL_LIBRARY);
    return true;
}

/* An empty entry would mean the working folder, so a variable that was set but empty is marked by
 * naming our folder twice. */
static void prepend_to_path(const char *folder, struct rw_env *env)
{
    const char *path = rw_env_get(env, "PYTHONPATH");
    if (path)
        rw_env_set(env, "PYTHONPATH", "%s:%s", folder, *path ? path : folder);
    else
        rw_env_set(env, "PYTHONPATH", "%s", folder);
}

void hook_install(char folder[PATH_MAX], const struct job *job, struct rw_env *env)
{
    if (!hook_suits(job) || !temporary_folder_make("rankwire_", env, folder))
        return;
    if (!strchr(folder, ':') && write_modules(folder, *job->monitor_name))
        prepend_to_path(folder, env);
    else
        temporary_folder_remove(folder);
}

static bool write_server_package(const char *folder)
{
    static const struct embedded_file modules[] = {PRELOAD_MODULES};
    return temporary_folder_fill(folder, modules, RW_COUNT(modules)) &&
           link_library(folder, PRELOAD_LIBRARY);
}

bool hook_install_server(char folder[PATH_MAX], const struct job *job, struct rw_env *env,
                         rw_error *error)
{
    hook_install(folder, job, env);
    if (!*folder || !write_server_package(folder))
        return rw_fail(error, "no temporary folder can be written; set TMPDIR");
    if (strchr(folder, ' '))
        return rw_fail(error, "LD_PRELOAD cannot hold the space in %s; set TMPDIR", folder);
    char library[PATH_MAX];
    snprintf(library, sizeof library, "%s/" PRELOAD_LIBRARY, folder);
    if (access(library, R_OK) != 0)
        return rw_fail(error, PRELOAD_LIBRARY " is not installed beside rankwire-probe");
    const char *others = rw_env_get(env, "LD_PRELOAD");
    rw_env_set(env, "LD_PRELOAD", "%s%s%s", others ? others : "", others ? ":" : "", library);
    return true;
}
