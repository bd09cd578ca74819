#include "env/nccl_list.h"

#include <stdlib.h>
#include <string.h>

static struct rw_nccl_entry entry_of(struct rw_span text)
{
    struct rw_nccl_entry entry = {text, {text.start, strcspn(text.start, ":,")}, RW_ANY_PORT};
    const char *colon = text.start + entry.name.length;
    /* The port may be left out before a rail, as in mlx5_0::1. A word is port 0, which none is. */
    if (colon[0] == ':' && !strchr(":,", colon[1]))
        entry.port = (int)strtol(colon + 1, NULL, 10);
    return entry;
}

struct rw_nccl_list rw_nccl_list_parse(const char *text, int limit)
{
    struct rw_nccl_list list = {.excludes = *text == '^'};
    text += list.excludes;
    list.exact = *text == '=';
    text += list.exact;
    for (struct rw_span field; list.count < limit && rw_next_field(&text, ',', &field);) {
        list.entries[list.count] = entry_of(field);
        list.count += list.entries[list.count].name.length > 0;
    }
    list.unread = text ? text + strspn(text, ",") : "";
    return list;
}

bool rw_nccl_entry_names(const struct rw_nccl_list *list, int entry, const char *name, int port)
{
    const struct rw_nccl_entry *at = &list->entries[entry];
    return strncmp(name, at->name.start, at->name.length) == 0 &&
           (!list->exact || !name[at->name.length]) &&
           (at->port == RW_ANY_PORT || port == RW_ANY_PORT || at->port == port);
}

bool rw_nccl_list_takes(const struct rw_nccl_list *list, const char *name, int port)
{
    bool named = list->count == 0;
    for (int i = 0; i < list->count && !named; i++)
        named = rw_nccl_entry_names(list, i, name, port);
    return named != list->excludes;
}

bool rw_nccl_entry_is_odd(const struct rw_nccl_entry *entry)
{
    return strcspn(entry->text.start, " \t\r\n\"'^=*?;[{#,") < entry->text.length;
}
