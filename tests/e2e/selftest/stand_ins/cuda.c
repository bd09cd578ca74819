/*
 * Stands in for CUDA's driver, with NVIDIA's own types and the mask as its manual describes it.
 *
 * GPUS has each GPU's bus, in two hex digits, and its UUID is that byte 16 times. STAND_IN makes it
 * lie about the "order", "uuid", "address" or "count", or take a mask's entries in "sorted" order.
 * With "mismatch" it does not start, and with "hang" it never answers.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cuda.h>

enum { MOST = 16 };

static unsigned buses[MOST];
static int visible[MOST], gpu_count, visible_count;

static int acts(const char *role)
{
    const char *asked = getenv("STAND_IN");
    return asked && strcmp(asked, role) == 0;
}

static int find_by_uuid(const char *entry)
{
    for (int i = 0; i < gpu_count; i++) {
        char uuid[] = "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx", digits[3];
        snprintf(digits, sizeof digits, "%02x", buses[i]);
        for (int n = 0; strchr(uuid, 'x'); n++)
            *strchr(uuid, 'x') = digits[n % 2];
        if (strncmp(entry, "GPU-", 4) == 0 && strncmp(uuid, entry, strlen(entry)) == 0)
            return i;
    }
    return -1;
}

static int find_by_number(const char *entry)
{
    char *end;
    long number = strtol(entry, &end, 10);
    return end > entry && number >= 0 && number < gpu_count ? (int)number : -1;
}

static CUresult apply_mask(char *mask)
{
    int (*find)(const char *) = strncmp(mask, "GPU-", 4) == 0 ? find_by_uuid : find_by_number;
    unsigned taken = 0;
    for (int at; mask && (at = find(strsep(&mask, ","))) >= 0; taken |= 1U << at) {
        if (taken & 1U << at)
            return CUDA_ERROR_INVALID_DEVICE;
        visible[visible_count++] = at;
    }
    for (int at = 0, n = 0; acts("sorted") && at < gpu_count; at++)
        if (taken & 1U << at)
            visible[n++] = at;
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned Flags)
{
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    char copy[256];
    if (acts("hang"))
        sleep(600);
    if (acts("mismatch") || Flags != 0)
        return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    for (const char *word = getenv("GPUS"); word; word = strchr(word + 1, ' '))
        buses[gpu_count++] = (unsigned)strtoul(word, NULL, 16);
    gpu_count -= acts("count");
    if (acts("order")) {
        unsigned first = buses[0];
        buses[0] = buses[gpu_count - 1];
        buses[gpu_count - 1] = first;
    }
    for (; !mask && visible_count < gpu_count; visible_count++)
        visible[visible_count] = visible_count;
    snprintf(copy, sizeof copy, "%s", mask ? mask : "");
    CUresult result = mask ? apply_mask(copy) : CUDA_SUCCESS;
    return result == CUDA_SUCCESS && visible_count == 0 ? CUDA_ERROR_NO_DEVICE : result;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    *pStr = error == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : NULL;
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    *driverVersion = 12080;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = visible_count;
    return CUDA_SUCCESS;
}

/* A handle is no ordinal, so that one cannot pass for the other. */
CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = (CUdevice)buses[visible[ordinal]];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev)
{
    memset(uuid->bytes, acts("uuid") && dev == (int)buses[1] ? 0xee : dev, sizeof uuid->bytes);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    snprintf(pciBusId, (size_t)len, "0000:%02X:00.0", acts("address") ? 0xee : (unsigned)dev);
    return CUDA_SUCCESS;
}
