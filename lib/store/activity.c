#include "store/activity.h"

#include <string.h>

/* The keys of rankwire.init() (python/rankwire/_store.py), for a world of N ranks:
 *
 *     /rankwire-groups-of-N/waiting          a rank adds 1 when it comes, and -1 when it goes on
 *     /rankwire-groups-of-N/SHEET/group/...  what PyTorch otherwise keeps in /default_pg/... */
#define INIT_KEYS "/rankwire-groups-of-"
#define INIT_WAITING "/waiting"
#define INIT_GROUP "/group/"

/* Where `part` is in one of those keys, or NULL. */
static const char *find_in_init_key(struct rw_span key, const char *part)
{
    if (!rw_span_starts_with(key, INIT_KEYS))
        return NULL;
    return memmem(key.start, key.length, part, strlen(part));
}

/* Older releases of PyTorch, 2.3 among them, keep a launcher's store under //worker/attempt_N. */
static struct rw_span without_attempt(struct rw_span key)
{
    static const char attempt[] = "//worker/attempt_";
    size_t skipped = sizeof attempt - 1;
    const char *rest = rw_span_starts_with(key, attempt)
                           ? memchr(key.start + skipped, '/', key.length - skipped)
                           : NULL;
    return rest ? (struct rw_span){rest, (size_t)(key.start + key.length - rest)} : key;
}

/* As it would be without init(), and in any release. Returns whether it is another than the last.
 */
static bool remember(struct rw_activity *activity, struct rw_span key)
{
    char plain[sizeof activity->key];
    size_t length = 0;
    key = without_attempt(key);
    const char *group = find_in_init_key(key, INIT_GROUP);
    if (group) {
        const char *rest = group + strlen(INIT_GROUP);
        key = (struct rw_span){rest, (size_t)(key.start + key.length - rest)};
        length = (size_t)(stpcpy(plain, RW_DEFAULT_STORE) - plain);
    }
    size_t fitting = RW_MIN(key.length, sizeof plain - 1 - length);
    memcpy(plain + length, key.start, fitting);
    length += fitting;
    plain[length++] = '\0';
    bool is_new = memcmp(activity->key, plain, length) != 0;
    memcpy(activity->key, plain, length);
    return is_new;
}

/* Whether the request is part of init()'s barrier, which is one wait however it polls. */
static bool note_init_barrier(struct rw_activity *activity, const struct rw_store_request *request,
                              rw_time now)
{
    bool is_mark = request->opcode == RW_STORE_ADD &&
                   find_in_init_key(request->key, INIT_WAITING) &&
                   !find_in_init_key(request->key, INIT_GROUP);
    if (is_mark) {
        bool comes = request->number > 0;
        *activity = (struct rw_activity){activity->joined_at, comes ? now : 0, .in_barrier = true,
                                         .in_init_barrier = comes, .key = RW_DEFAULT_GROUP};
    }
    return is_mark || activity->in_init_barrier;
}

bool rw_activity_note(struct rw_activity *activity, const struct rw_store_request *request,
                      struct rw_span awaited, rw_time now)
{
    if (note_init_barrier(activity, request, now))
        return false;
    if (awaited.start) {
        /* PyTorch's barrier waits ten seconds at a time, and reads its counter in between. */
        if (remember(activity, awaited) || !activity->waiting_since)
            activity->waiting_since = now;
        activity->in_barrier = request->opcode == RW_STORE_BARRIER;
        return false;
    }
    bool is_add = request->opcode == RW_STORE_ADD;
    if (is_add && rw_span_is(request->key, "init/")) {
        activity->joined_at = now;
        return true;
    }
    /* CHECK has no `key`, which is as well: NCCL's watchdog sends those all the time. */
    if (request->key.start && !(is_add && request->number == 0)) {
        activity->waiting_since = 0;
        remember(activity, request->key);
    }
    return false;
}
