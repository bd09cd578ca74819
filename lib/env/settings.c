#include "env/settings.h"

#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

enum { MAX_CONF_MIB = 1, MAX_CONF_SETTINGS = 4096 };

/* NCCL trims nothing and knows no quotes, and the first line to set a variable wins. */
bool rw_nccl_conf_find(const char *text, const char *variable, struct rw_span *value)
{
    size_t length = strlen(variable);
    for (struct rw_span line; rw_next_field(&text, '\n', &line);) {
        if (rw_starts_with(line.start, variable) && line.start[length] == '=') {
            *value = (struct rw_span){line.start + length + 1, line.length - length - 1};
            return true;
        }
    }
    return false;
}

static void offer(struct rw_settings *settings, const char *variable, struct rw_span value,
                  const char *place)
{
    if (rw_env_get(&settings->values, variable))
        return;
    rw_env_set(&settings->values, variable, "%.*s", (int)value.length, value.start);
    rw_env_set(&settings->origins, variable, "in %s", place);
}

static void offer_if_nccl(struct rw_settings *settings, struct rw_span entry, const char *place)
{
    char name[128];
    size_t length = strcspn(entry.start, "=\n");
    if (!rw_starts_with(entry.start, "NCCL_") || length >= RW_MIN(entry.length, sizeof name))
        return;
    snprintf(name, sizeof name, "%.*s", (int)length, entry.start);
    offer(settings, name, (struct rw_span){entry.start + length + 1, entry.length - length - 1},
          place);
}

static void read_variable(struct rw_settings *settings, const struct rw_env *env, const char *name)
{
    const char *value = name ? rw_env_get(env, name) : NULL;
    if (value)
        offer(settings, name, (struct rw_span){value, strlen(value)}, "the environment");
}

static size_t count_settings(const char *text)
{
    size_t count = 0;
    for (struct rw_span line; rw_next_field(&text, '\n', &line);)
        count += rw_starts_with(line.start, "NCCL_");
    return count;
}

/* NCCL too passes over a file that it cannot read. But it would read all of a large one, so to read
 * a part would be to guess. */
static bool load_nccl_conf(const char *path, struct rw_buffer *text, rw_error *error)
{
    bool too_large = !rw_read_file(path, MAX_CONF_MIB << 20, text) && errno == EFBIG;
    if (!too_large && count_settings(rw_buffer_text(text)) <= MAX_CONF_SETTINGS)
        return true;
    return rw_fail(error,
                   "%s is past the limit of %d %s for an nccl.conf.\nShorten it, or name another "
                   "in NCCL_CONF_FILE.",
                   path, too_large ? MAX_CONF_MIB : MAX_CONF_SETTINGS,
                   too_large ? "MiB" : "settings");
}

/* Without `names`, it reads every variable. */
static bool read_nccl_conf(struct rw_settings *settings, const char *path, const char *const *names,
                           rw_error *error)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    struct rw_span value;
    if (!load_nccl_conf(path, &text, error))
        return false;
    for (const char *rest = rw_buffer_text(&text); !names && rw_next_field(&rest, '\n', &value);)
        offer_if_nccl(settings, value, path);
    for (; names && *names; names++)
        if (rw_nccl_conf_find(rw_buffer_text(&text), *names, &value))
            offer(settings, *names, value, path);
    return true;
}

/* NCCL finds the home folder in the password database, and pays no heed to $HOME. */
static bool read_nccl_confs(struct rw_settings *settings, const struct rw_env *env,
                            const char *const *names, rw_error *error)
{
    char strings[16384], in_home[PATH_MAX];
    struct passwd account, *found;
    const char *own = rw_env_nonempty(env, "NCCL_CONF_FILE");
    if (!own && getpwuid_r(getuid(), &account, strings, sizeof strings, &found) == 0 && found) {
        snprintf(in_home, sizeof in_home, "%s/.nccl.conf", account.pw_dir);
        own = in_home;
    }
    return (!own || read_nccl_conf(settings, own, names, error)) &&
           read_nccl_conf(settings, "/etc/nccl.conf", names, error) &&
           (!(settings->values.failed || settings->origins.failed) || rw_fail_memory(error));
}

bool rw_nccl_conf_import(struct rw_env *env, const char *variable, rw_error *error)
{
    RW_AUTO(rw_settings_free) struct rw_settings found = {0};
    if (!read_nccl_confs(&found, env, (const char *[]){variable, NULL}, error))
        return false;
    if (!rw_env_get(env, variable))
        rw_env_merge(env, found.values.entries);
    return true;
}

static struct rw_setting setting_of(const struct rw_settings *settings, enum rw_library library)
{
    const struct rw_library_traits *traits = rw_library(library);
    const char *value = rw_env_get(&settings->values, traits->variable);
    struct rw_setting setting = {"", "", 0};
    if (value && strlen(value) >= traits->shortest)
        setting = (struct rw_setting){value, rw_env_get(&settings->origins, traits->variable), 0};
    if (traits->family_variable)
        setting.family =
            rw_library_family(library, rw_env_get(&settings->values, traits->family_variable));
    return setting;
}

bool rw_settings_read(struct rw_settings *settings, const struct rw_env *env, const char *interface,
                      rw_error *error)
{
    *settings = (struct rw_settings){0};
    for (enum rw_library library = RW_NCCL; library < RW_LIBRARIES; library++) {
        read_variable(settings, env, rw_library(library)->variable);
        read_variable(settings, env, rw_library(library)->family_variable);
    }
    if (interface)
        offer(settings, rw_library(RW_INTERFACE_OPTION)->variable,
              (struct rw_span){interface, strlen(interface)},
              "the command line or RANKWIRE_INTERFACE");
    const struct rw_library_traits *nccl = rw_library(RW_NCCL);
    const char *const names[] = {nccl->variable, nccl->family_variable, NULL};
    if (!read_nccl_confs(settings, env, names, error))
        return false;

    for (enum rw_library library = 0; library < RW_LIBRARIES; library++)
        settings->of[library] = setting_of(settings, library);
    return true;
}

void rw_settings_none(struct rw_settings *settings)
{
    *settings = (struct rw_settings){0};
    for (enum rw_library library = 0; library < RW_LIBRARIES; library++)
        settings->of[library] = setting_of(settings, library);
}

bool rw_settings_read_nccl(struct rw_settings *settings, const struct rw_env *env, rw_error *error)
{
    *settings = (struct rw_settings){0};
    for (size_t i = 0; i < env->count; i++)
        offer_if_nccl(settings, (struct rw_span){env->entries[i], strlen(env->entries[i])},
                      "the environment");
    return read_nccl_confs(settings, env, NULL, error);
}

void rw_settings_free(struct rw_settings *settings)
{
    rw_env_free(&settings->values);
    rw_env_free(&settings->origins);
}
