/* The versions of the driver and of NCCL, found without loading either or starting Python. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "doctor/checks/checks.h"

#define VERSION_SIZE 32

/* Copies the first run of digits and dots that has a dot in it. */
static void copy_version(char version[static VERSION_SIZE], const char *text)
{
    *version = '\0';
    for (size_t length; *text && !*version; text += RW_MAX(length, 1)) {
        length = isdigit((unsigned char)*text) ? strspn(text, "0123456789.") : 0;
        if (memchr(text, '.', length))
            snprintf(version, VERSION_SIZE, "%.*s", (int)length, text);
    }
}

static void check_nvidia_libraries(struct local_host *host, const char *loaded)
{
    char path[PATH_MAX], installed[VERSION_SIZE];
    if (!find_library(host, "/libnvidia-ml.so.1", path))
        return;
    copy_version(installed, strrchr(path, '/'));
    if (*installed && strcmp(installed, loaded) != 0)
        finding_add(
            host->findings, SEVERITY_ERROR, "driver-mismatch",
            SEEN("NVIDIA's kernel module is %s, but its libraries are %s.", loaded, installed),
            WHY("CUDA and NCCL fail to start: 'Driver/library version mismatch'."),
            REMEDY("After an upgrade of the driver, restart the host. In a container, install no "
                   "driver in the image: 'docker run --gpus all' brings the host's."));
}

static void check_driver(struct local_host *host)
{
    const struct rw_accel *accel = host->view.accel;
    char version[VERSION_SIZE] = "";
    if (host->view.count > 0 && host->machine->is_here) {
        copy_version(version, rw_sysfs_attribute(&host->files, "%s", accel->version_file).text);
        /* A sandbox's kernel is not the one that has the driver. */
        if (!*version && accel->is_in_kernel && is_in_sysfs(host, host->view.units->device))
            copy_version(version, rw_json_text(host->facts, "kernel"));
    }
    rw_json_set(host->facts, "driver", rw_json_line(version));
    if (accel == &rw_nvidia && *version)
        check_nvidia_libraries(host, version);
}

/* PyTorch's wheels name their own copy by a path that comes before LD_LIBRARY_PATH. */
static bool find_nccl(const struct local_host *host, char found[static PATH_MAX])
{
    static const char in_wheel[] = "/{nvidia/nccl/lib/libnccl.so.2,torch/lib/lib[nr]ccl.so*}";
    return find_preloaded(host, "libnccl.so", found) || find_preloaded(host, "librccl.so", found) ||
           find_in_python(host->job, in_wheel, found) ||
           find_library(host, "/lib[nr]ccl.so.[12]", found);
}

static void search_for_version(struct rw_span bytes, char version[static VERSION_SIZE])
{
    static const char marker[] = "CCL version ";
    const char *end = bytes.start + bytes.length;
    for (const char *at = bytes.start;
         !*version && (at = memmem(at, (size_t)(end - at), marker, strlen(marker))); at++) {
        char line[64];
        snprintf(line, sizeof line, "%.*s", (int)RW_MIN(end - at, 24), at);
        /* Not in the middle of a message that asks for some version. */
        if (at - bytes.start >= 2 && at[-2] == '\0')
            copy_version(version, line);
    }
}

/* A wheel's file has no version in its name, but every build has the line that it would log. */
static void read_nccl_version(const char *path, char version[static VERSION_SIZE])
{
    RW_AUTO(unmap_library) struct rw_span bytes = map_library(path);
    search_for_version(bytes, version);
}

static void check_nccl(struct local_host *host)
{
    char path[PATH_MAX], version[VERSION_SIZE] = "";
    bool wanted = strcmp(host->backend, "nccl") == 0;
    if (wanted && find_nccl(host, path))
        read_nccl_version(path, version);
    rw_json_set(host->facts, "nccl", rw_json_line(version));
    if (wanted && !*version && is_across_hosts(host))
        finding_add(
            host->findings, SEVERITY_UNCHECKED, "nccl-differs",
            SEEN("no NCCL library was found, or it does not state its version."),
            WHY("Hosts with different versions of NCCL fail or hang when they connect."),
            REMEDY("Activate the job's Python environment, or name its Python in PYTHON_EXEC."));
}

void check_software(struct local_host *host)
{
    check_driver(host);
    check_nccl(host);
}
