/* Temporary folders, in the places where Python's tempfile, and so torchrun, would make them. */
#pragma once

#include <limits.h>

#include "base/environment.h"

/* Makes a private folder in the first place that has room. Else false, and `path` is empty. */
bool temporary_folder_make(const char *prefix, const struct rw_env *env, char path[PATH_MAX]);

/* One that the command carries as a string. Its path may begin with one folder. */
struct embedded_file {
    const char *path, *text;
};

bool temporary_folder_fill(const char *path, const struct embedded_file *files, size_t count);

/* Removes it with all that is in it, unless `path` is empty. Leaves `path` empty. */
void temporary_folder_remove(char *path);
