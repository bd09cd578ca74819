#include "base/install.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/commit.h"
#include "base/text.h"
#include "rankwire.h"

#define HELPER "rankwire-probe"

const char *rw_version(void)
{
    return RANKWIRE_VERSION;
}

const char *rw_commit(void)
{
    return RANKWIRE_COMMIT;
}

/* Without /proc there is only the path that was given to exec, which may be a relative one. */
bool rw_find_program(char path[static PATH_MAX])
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return realpath("/proc/self/exe", path) || realpath((const char *)getauxval(AT_EXECFN), path);
}

/* The folder of the program or shared library that this code is part of. */
static bool find_own_folder(char folder[static PATH_MAX])
{
    static const char anchor;
    Dl_info info;
    struct link_map *module;
    if (!dladdr1(&anchor, &info, (void **)&module, RTLD_DL_LINKMAP) ||
        !(*module->l_name ? realpath(module->l_name, folder) != NULL : rw_find_program(folder)))
        return false;
    *strrchr(folder, '/') = '\0';
    return true;
}

/* Beside us in a package, under helper/ in a build folder, or where Meson or pip installed it. */
void rw_find_helper(char path[static PATH_MAX])
{
    static const char *const nearby[] = {"/" HELPER, "/helper/" HELPER, "/../helper/" HELPER,
                                         "/../libexec/" HELPER, "/../share/rankwire/" HELPER};
    char folder[PATH_MAX];
    bool located = find_own_folder(folder);
    for (size_t i = 0; located && i < RW_COUNT(nearby); i++) {
        snprintf(path, PATH_MAX, "%s%s", folder, nearby[i]);
        if (access(path, X_OK) == 0)
            return;
    }
    rw_copy_text(path, PATH_MAX, RANKWIRE_LIBEXEC "/" HELPER);
}
