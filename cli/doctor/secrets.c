/* Keeps credentials out of all that leaves a host. */
#include <string.h>

#include "common/say.h"
#include "doctor/report.h"
#include "link/secret.h"

#define WITHHELD "(withheld)"
#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

/* Shorter values, as in TOKENIZERS_PARALLELISM=false, would be found all over by chance. */
enum { SHORTEST_SECRET = 8, SHORTEST_JOB_SECRET = 4 };

/* No word is so long, nor any piece of a device's UUID. */
enum { SHORTEST_RANDOM_RUN = 20 };

static bool has_secret_word(const char *text)
{
    static const char *const words[] = {"SECRET", "TOKEN", "PASS",    "CRED",   "AUTH",   "_KEY",
                                        "APIKEY", "PSK",   "PRIVATE", "COOKIE", "HEADER", "BEARER"};
    for (size_t i = 0; i < RW_COUNT(words); i++)
        if (strcasestr(text, words[i]))
            return true;
    return false;
}

static bool has_random_run(const char *text)
{
    for (size_t run; *text; text += RW_MAX(run, 1)) {
        run = strspn(text, LETTERS_AND_DIGITS);
        if (run >= SHORTEST_RANDOM_RUN)
            return true;
    }
    return false;
}

/* Plug-ins put their own variables under the libraries' prefixes, and some hold credentials. */
static bool may_be_secret(const char *name, const char *value)
{
    return has_secret_word(name) || strstr(value, "://") || strchr(value, '@') ||
           (has_secret_word(value) && strpbrk(value, "=: ")) || has_random_run(value);
}

static void collect_variables(const struct rw_env *env, struct rw_strings *secrets)
{
    for (size_t i = 0; i < env->count; i++) {
        const char *entry = env->entries[i], *equals = strchr(entry, '=');
        char name[256];
        rw_copy_text(name, RW_MIN(sizeof name, (size_t)(equals - entry) + 1), entry);
        bool is_ours = strcmp(name, RW_SECRET_VARIABLE) == 0;
        if (has_secret_word(name) &&
            strlen(equals + 1) >= (is_ours ? SHORTEST_JOB_SECRET : SHORTEST_SECRET))
            rw_strings_add(secrets, "%s", equals + 1);
    }
}

static bool holds_any(const char *text, const struct rw_strings *secrets)
{
    for (size_t i = 0; i < secrets->count; i++)
        if (strstr(text, secrets->at[i]))
            return true;
    return false;
}

/* What it withholds joins `secrets`. */
static void withhold_settings(json_t *settings, struct rw_strings *secrets)
{
    const char *name;
    json_t *setting;
    json_object_foreach(settings, name, setting) {
        const char *value = json_string_value(setting);
        if (!may_be_secret(name, value) && !holds_any(value, secrets))
            continue;
        if (strlen(value) >= SHORTEST_SECRET)
            rw_strings_add(secrets, "%s", value);
        need_memory(json_string_set(setting, WITHHELD) == 0);
    }
}

static size_t longest_at(const char *text, const struct rw_strings *secrets)
{
    size_t longest = 0;
    for (size_t i = 0; i < secrets->count; i++)
        if (rw_starts_with(text, secrets->at[i]))
            longest = RW_MAX(longest, strlen(secrets->at[i]));
    return longest;
}

static void withhold_quotations(json_t *message, const struct rw_strings *secrets)
{
    RW_AUTO(rw_buffer_free) struct rw_buffer kept = {0};
    const char *text = json_string_value(message);
    if (!text || !holds_any(text, secrets))
        return;
    for (size_t length; *text; text += RW_MAX(length, 1)) {
        length = longest_at(text, secrets);
        rw_buffer_add(&kept, length ? WITHHELD : text, length ? strlen(WITHHELD) : 1);
    }
    need_memory(!kept.failed && json_string_set(message, kept.data) == 0);
}

/* `key` is NULL for a list of plain messages. */
static void withhold_in_each(const json_t *list, const char *key, const struct rw_strings *secrets)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i);
        withhold_quotations(key ? json_object_get(item, key) : item, secrets);
    }
}

void withhold_secrets(json_t *document, const struct rw_env *env)
{
    RW_AUTO(rw_strings_free) struct rw_strings secrets = {0};
    collect_variables(env, &secrets);
    withhold_settings(json_object_get(document, "settings"), &secrets);
    need_memory(!secrets.failed);
    withhold_in_each(json_object_get(document, "findings"), "seen", &secrets);
    withhold_in_each(json_object_get(document, "findings"), "remedy", &secrets);
    withhold_in_each(json_object_get(document, "networks"), "reason", &secrets);
    withhold_in_each(json_object_get(json_object_get(document, "topology"), "warnings"), NULL,
                     &secrets);
}

// NOLINTNEXTLINE(misc-no-recursion): Jansson's parser bounds the depth
static void withhold_throughout(json_t *value, const struct rw_strings *secrets)
{
    const char *key;
    json_t *member;
    withhold_quotations(value, secrets);
    for (size_t i = 0; i < json_array_size(value); i++)
        withhold_throughout(json_array_get(value, i), secrets);
    json_object_foreach(value, key, member)
        withhold_throughout(member, secrets);
}

/* A value from a file may have a line end, or several lines of which only one is quoted. */
static void add_lines_of_each(struct rw_strings *secrets)
{
    for (size_t i = 0, count = secrets->count; i < count; i++) {
        struct rw_span line;
        for (const char *rest = secrets->at[i]; rw_next_field(&rest, '\n', &line);) {
            line = rw_span_trim(line);
            if (line.length >= SHORTEST_SECRET && !rw_span_is(line, secrets->at[i]))
                rw_strings_add(secrets, "%.*s", (int)line.length, line.start);
        }
    }
}

void withhold_secrets_in_text(json_t *text, const struct rw_env *env)
{
    RW_AUTO(rw_strings_free) struct rw_strings secrets = {0};
    collect_variables(env, &secrets);
    for (size_t i = 0; i < env->count; i++) {
        const char *value = strchr(env->entries[i], '=') + 1;
        if (strlen(value) >= SHORTEST_SECRET && may_be_secret("", value))
            rw_strings_add(&secrets, "%s", value);
    }
    add_lines_of_each(&secrets);
    need_memory(!secrets.failed);
    withhold_throughout(text, &secrets);
}
