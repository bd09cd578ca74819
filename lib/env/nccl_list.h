/* NCCL's grammar for lists of interfaces and of NICs: [^][=]name[:port[:...]],... Pure. */
#pragma once

#include "base/text.h"

/* How many entries NCCL reads of each kind of list. */
enum { RW_NCCL_MAX_INTERFACES = 16, RW_NCCL_MAX_HCAS = 32 };

enum { RW_ANY_PORT = -1 };

struct rw_nccl_entry {
    struct rw_span text; /* all of it */
    struct rw_span name;
    int port;
};

/* Its spans point into the text that it was made from. */
struct rw_nccl_list {
    bool excludes;
    bool exact; /* otherwise names are prefixes */
    int count;
    struct rw_nccl_entry entries[RW_NCCL_MAX_HCAS];
    const char *unread; /* what is past the limit */
};

struct rw_nccl_list rw_nccl_list_parse(const char *text, int limit);

/* `port` may be RW_ANY_PORT. A list without entries takes everything, or after ^ nothing. */
bool rw_nccl_list_takes(const struct rw_nccl_list *list, const char *name, int port);
bool rw_nccl_entry_names(const struct rw_nccl_list *list, int entry, const char *name, int port);

/* Whether an entry has a space, a quote, a wildcard or the like. NCCL takes those as part of a
 * name, and skips them after a port. */
bool rw_nccl_entry_is_odd(const struct rw_nccl_entry *entry);

#define RW_NCCL_LIST_GRAMMAR                                                                       \
    "Separate names by commas alone: there are no spaces, quotes, ranges or wildcards, and ^ and " \
    "= count only at the very start."
