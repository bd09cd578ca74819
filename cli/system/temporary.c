#include "system/temporary.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

/* A disk that is full, or a quota that is spent, may still take a folder and an empty file. */
static bool has_room(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/trial", folder);
    RW_AUTO(rw_close) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd >= 0 && unlink(path) == 0 && write(fd, "", 1) == 1;
}

static bool make_in(const char *place, const char *prefix, char path[PATH_MAX])
{
    char absolute[PATH_MAX];
    if (!place || !realpath(place, absolute))
        return false;
    snprintf(path, PATH_MAX, "%s/%sXXXXXX", absolute[1] ? absolute : "", prefix);
    if (!mkdtemp(path))
        return false;
    if (has_room(path))
        return true;
    rmdir(path);
    return false;
}

bool temporary_folder_make(const char *prefix, const struct rw_env *env, char path[PATH_MAX])
{
    const char *places[] = {rw_env_nonempty(env, "TMPDIR"),
                            rw_env_nonempty(env, "TEMP"),
                            rw_env_nonempty(env, "TMP"),
                            "/tmp",
                            "/var/tmp",
                            "/usr/tmp",
                            "."};
    for (size_t i = 0; i < RW_COUNT(places); i++)
        if (make_in(places[i], prefix, path))
            return true;
    *path = '\0';
    return false;
}

static bool write_file(int folder, struct embedded_file file)
{
    char parent[NAME_MAX + 1];
    const char *slash = strchr(file.path, '/');
    if (slash) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - file.path), file.path);
        mkdirat(folder, parent, 0700);
    }
    RW_AUTO(rw_close)
    int fd = openat(folder, file.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd >= 0 && rw_write_all(fd, file.text, strlen(file.text));
}

bool temporary_folder_fill(const char *path, const struct embedded_file *files, size_t count)
{
    RW_AUTO(rw_close) int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; i < count; i++)
        if (!write_file(folder, files[i]))
            return false;
    return true;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *where)
{
    (void)info, (void)kind, (void)where;
    remove(path);
    return 0;
}

void temporary_folder_remove(char *path)
{
    if (*path)
        nftw(path, remove_entry, 2, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    *path = '\0';
}
