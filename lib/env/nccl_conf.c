/*
 * NCCL's files. Release 2.30 changed how they are read: it takes the home folder from $HOME instead
 * of the password database, and drops a carriage return at the end of a line. Which release a job
 * will load is not known, so they are read in both ways, and a difference becomes a doubt.
 */
#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "env/conf.h"

enum { MAX_CONF_MIB = 1, MAX_CONF_SETTINGS = 4096, MAX_VALUE = 1023 };

struct readings {
    struct rw_conf earlier, later;
};

static void free_readings(struct readings *readings)
{
    rw_conf_free(&readings->earlier);
    rw_conf_free(&readings->later);
}

static size_t count_settings(const char *text)
{
    size_t count = 0;
    for (struct rw_span line; rw_next_field(&text, '\n', &line);)
        count += *line.start != '#' && memchr(line.start, '=', line.length);
    return count;
}

/* NCCL too passes over a file that it cannot read. But it would read all of a large one, so to read
 * a part would be to guess. */
static bool load(const char *path, struct rw_buffer *text, rw_error *error)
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

/* NCCL trims nothing and knows no quotes, and the first line to set a variable wins. */
static void take_line(struct rw_conf *conf, struct rw_span line, const char *path)
{
    char name[128];
    size_t length = strcspn(line.start, "=\n");
    if (*line.start == '#' || length == 0 || length >= RW_MIN(line.length, sizeof name))
        return;
    snprintf(name, sizeof name, "%.*s", (int)length, line.start);
    struct rw_span value = {line.start + length + 1, RW_MIN(line.length - length - 1, MAX_VALUE)};
    if (!rw_env_get(&conf->values, name))
        rw_conf_set(conf, name, value, path);
}

/* Either reading may be NULL, for a file that those releases do not open. */
static bool read_file(struct rw_conf *earlier, struct rw_conf *later, const char *path,
                      rw_error *error)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer text = {0};
    struct rw_span line;
    if (!load(path, &text, error))
        return false;
    for (const char *rest = rw_buffer_text(&text); rw_next_field(&rest, '\n', &line);) {
        if (earlier)
            take_line(earlier, line, path);
        line.length -= line.length > 0 && line.start[line.length - 1] == '\r';
        if (later)
            take_line(later, line, path);
    }
    return true;
}

static bool read_in_home(struct rw_conf *earlier, struct rw_conf *later, const char *home,
                         rw_error *error)
{
    char path[PATH_MAX];
    if (!home)
        return true;
    snprintf(path, sizeof path, "%s/.nccl.conf", home);
    return read_file(earlier, later, path, error);
}

static bool read_own_file(struct readings *readings, const struct rw_env *env, rw_error *error)
{
    char strings[16384];
    struct passwd account, *found = NULL;
    const char *named = rw_env_nonempty(env, "NCCL_CONF_FILE");
    if (named)
        return read_file(&readings->earlier, &readings->later, named, error);
    getpwuid_r(getuid(), &account, strings, sizeof strings, &found);
    return read_in_home(&readings->earlier, NULL, found ? account.pw_dir : NULL, error) &&
           read_in_home(NULL, &readings->later, rw_env_get(env, "HOME"), error);
}

static void describe(const struct rw_conf *reading, const char *name, struct rw_buffer *text)
{
    const char *value = rw_env_get(&reading->values, name);
    if (!value) {
        rw_buffer_printf(text, "finds it unset");
        return;
    }
    rw_buffer_printf(text, "reads '");
    rw_buffer_add_printable(text, value, strlen(value));
    rw_buffer_printf(text, "' %s", rw_env_get(&reading->origins, name));
}

static void note_doubt(struct rw_conf *conf, const struct readings *readings, const char *name)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer earlier = {0}, later = {0};
    describe(&readings->earlier, name, &earlier);
    describe(&readings->later, name, &later);
    rw_env_set(&conf->doubts, name,
               "%s depends on NCCL's release: before 2.30 it %s, and from 2.30 it %s. Name one "
               "file in NCCL_CONF_FILE, and save it without carriage returns.",
               name, rw_buffer_text(&earlier), rw_buffer_text(&later));
    conf->doubts.failed |= earlier.failed || later.failed;
}

static void adopt(struct rw_conf *conf, const struct readings *readings, const struct rw_conf *from)
{
    for (size_t i = 0; i < from->values.count; i++) {
        const char *entry = from->values.entries[i];
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(entry, "="), entry);
        if (rw_env_get(&conf->values, name))
            continue;
        rw_env_set(&conf->values, name, "%s", rw_env_get(&from->values, name));
        rw_env_set(&conf->origins, name, "%s", rw_env_get(&from->origins, name));
        const char *earlier = rw_env_get(&readings->earlier.values, name);
        const char *later = rw_env_get(&readings->later.values, name);
        if (!earlier || !later || strcmp(earlier, later) != 0)
            note_doubt(conf, readings, name);
    }
}

bool rw_conf_read_nccl(struct rw_conf *conf, const struct rw_env *env, rw_error *error)
{
    RW_AUTO(free_readings) struct readings readings = {0};
    rw_conf_add_environment(conf, env, "NCCL_");
    if (!read_own_file(&readings, env, error) ||
        !read_file(&readings.earlier, &readings.later, "/etc/nccl.conf", error))
        return false;
    if (rw_conf_failed(&readings.earlier) || rw_conf_failed(&readings.later))
        return rw_fail_memory(error);
    adopt(conf, &readings, &readings.later);
    adopt(conf, &readings, &readings.earlier);
    return !rw_conf_failed(conf) || rw_fail_memory(error);
}
