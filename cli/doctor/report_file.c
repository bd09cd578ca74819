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

bool report_file_create(struct report_file *file, const char *name, const char *kind,
                        const char *host)
{
    char usual[128], stamp[32];
    strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ",
             gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    snprintf(usual, sizeof usual, "rankwire-%s-%.*s-%s.json", kind, (int)strspn(host, PLAIN), host,
             stamp);
    const char *path = name && *name ? name : usual;
    rw_copy_text(file->path, sizeof file->path, path);
    file->host = host;
    file->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return file->fd >= 0 || explain_failure(file);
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
