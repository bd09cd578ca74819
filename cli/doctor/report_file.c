#include "doctor/report_file.h"

#include <fcntl.h>
#include <float.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "common/say.h"

#define PLAIN "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"

static char *text_of(const json_t *report)
{
    return must(json_dumps(report, JSON_INDENT(1) | JSON_REAL_PRECISION(DBL_DIG)));
}

static bool explain_failure(const struct report_file *file)
{
    say("cannot write the report to %s on %s: %s.\nGive --report a new file in a folder of yours.",
        file->path, file->host, strerror(errno));
    return false;
}

static bool create(struct report_file *file, const char *path)
{
    rw_copy_text(file->path, sizeof file->path, path);
    file->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return file->fd >= 0;
}

/* Another may have begun in the same second. */
static bool create_usual(struct report_file *file, const char *kind)
{
    char path[160], stamp[32], copy[16] = "";
    strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ",
             gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    for (int next = 2;; next++) {
        snprintf(path, sizeof path, "rankwire-%s-%.*s-%s%s.json", kind,
                 (int)strspn(file->host, PLAIN), file->host, stamp, copy);
        if (create(file, path) || errno != EEXIST)
            return file->fd >= 0;
        snprintf(copy, sizeof copy, "-%d", next);
    }
}

bool report_file_create(struct report_file *file, const char *name, const char *kind,
                        const char *host)
{
    file->host = host;
    return (name && *name ? create(file, name) : create_usual(file, kind)) || explain_failure(file);
}

bool report_file_finish(struct report_file *file, const json_t *report)
{
    RW_SCOPED char *text = text_of(report);
    bool is_written = rw_write_all(file->fd, text, strlen(text)) &&
                      rw_write_all(file->fd, "\n", 1) && fsync(file->fd) == 0;
    rw_close(&file->fd);
    if (is_written) {
        say("the report is in %s, on %s", file->path, file->host);
        return true;
    }
    explain_failure(file);
    unlink(file->path); /* A part is no use, and would be in the way of the next try. */
    return false;
}

void report_print_json(const json_t *report)
{
    RW_SCOPED char *text = text_of(report);
    puts(text);
}
