/* The file of a report. It never replaces another: `--report train.py` is an easy slip. */
#pragma once

#include <limits.h>

#include "base/json.h"

struct report_file {
    char path[PATH_MAX];
    const char *host;
    int fd;
};

/* Without a name, it is rankwire-KIND-HOST-TIME.json. Each says why it fails. */
bool report_file_create(struct report_file *file, const char *name, const char *kind,
                        const char *host);
bool report_file_finish(struct report_file *file, const json_t *report);

/* The same text, on standard output. */
void report_print_json(const json_t *report);
