#include <dlfcn.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "helper.h"
#include "verbs/serve.h"

static void *loaded;

/* No exit handlers: a driver's can hang as well as its calls can. */
static _Noreturn void leave(int status)
{
    fflush(stdout);
    _exit(status);
}

void give_up(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    printf("\nerror\t");
    vprintf(format, args);
    printf("\n");
    va_end(args);
    leave(1);
}

bool try_load(const char *library)
{
    loaded = dlopen(library, RTLD_NOW);
    return loaded != NULL;
}

void load(const char *library)
{
    if (!try_load(library))
        give_up("%s", dlerror());
}

void find(void *pointer, const char *function)
{
    void *address = dlsym(loaded, function);
    memcpy(pointer, &address, sizeof address);
}

void need(void *pointer, const char *function)
{
    if (!dlsym(loaded, function))
        give_up("the library is too old to have %s", function);
    find(pointer, function);
}

void print_uuid(const unsigned char bytes[static 16])
{
    for (size_t i = 0; i < 16; i++)
        printf(i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", bytes[i]);
}

static const struct task {
    const char *name;
    void (*run)(void);
} tasks[] = {
    {"nvml", list_nvml},
    {"nvml-links", list_nvml_links},
    {"nvml-fabric", list_nvml_fabric},
    {"cuda", list_cuda},
    {"hsa", list_hsa},
    {"level-zero", list_level_zero},
    {"level-zero-links", list_level_zero_links},
    {"verbs", serve_verbs},
};

static const struct task *find_task(const char *name)
{
    for (size_t i = 0; i < RW_COUNT(tasks); i++)
        if (strcmp(tasks[i].name, name) == 0)
            return &tasks[i];
    return NULL;
}

int main(int argc, char **argv)
{
    const struct task *task = argc == 2 ? find_task(argv[1]) : NULL;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (task)
        task->run();
    else if (argc >= 4 && strcmp(argv[1], "name-service") == 0)
        use_name_service(argv[2], argv[3], argv[4]);
    else
        give_up("usage: rankwire-probe nvml[-links|-fabric] | cuda | hsa | level-zero[-links] | "
                "verbs | name-service KIND KEY [VALUE]");
    printf("\nend\n");
    leave(0);
}
