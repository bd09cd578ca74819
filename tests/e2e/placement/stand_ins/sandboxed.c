/*
 * Stands in for NVML, or with AS_CUDA for the CUDA driver, where a sandbox passes on only some
 * calls. It has NVIDIA's own types, and three GPUs, on buses 10, 20 and 30.
 *
 * NVML_REFUSES and CUDA_REFUSES name the calls that fail: init, pci, uuid, name, mig or links. With
 * "hang" the first never returns.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { COUNT = 3 };

static int refuses(const char *variable, const char *call)
{
    const char *refused = getenv(variable);
    if (refused && strcmp(refused, "hang") == 0)
        sleep(60);
    return refused && strstr(refused, call);
}

#ifdef AS_CUDA
#include <cuda.h>

static CUresult outcome(const char *call)
{
    return refuses("CUDA_REFUSES", call) ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

/* A mask can only name a MIG instance, which lies on the last GPU. */
static int first;

CUresult cuInit(unsigned int Flags)
{
    const char *mask = getenv("CUDA_VISIBLE_DEVICES"), *order = getenv("CUDA_DEVICE_ORDER");
    first = mask ? COUNT - 1 : 0;
    if (Flags != 0 || !order || strcmp(order, "PCI_BUS_ID") != 0)
        return CUDA_ERROR_INVALID_VALUE;
    return mask && strncmp(mask, "MIG-", 4) != 0 ? CUDA_ERROR_NO_DEVICE : outcome("init");
}

CUresult cuDeviceGetCount(int *count)
{
    *count = COUNT - first;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = first + ordinal + 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    if (outcome("pci") == CUDA_SUCCESS)
        snprintf(pciBusId, (size_t)len, "0000:%d0:00.0", dev);
    return outcome("pci");
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    (void)dev;
    snprintf(name, (size_t)len, "Stand-in by CUDA");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    *uuid = (CUuuid){{(char)(first ? 0xee : dev << 4), [15] = (char)0xab}};
    return outcome("uuid");
}

/* The header maps the older function's name to the newer. */
#undef cuDeviceGetUuid
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev)
{
    *uuid = (CUuuid){{(char)(dev << 4), [15] = (char)0xab}};
    return outcome("uuid");
}

#else
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

struct nvmlDevice_st {
    unsigned bus;
};

static struct nvmlDevice_st cards[COUNT] = {{0x10}, {0x20}, {0x30}};

static nvmlReturn_t outcome(const char *call)
{
    return refuses("NVML_REFUSES", call) ? NVML_ERROR_UNKNOWN : NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void)
{
    return outcome("init");
}

/* PyTorch's way in. */
nvmlReturn_t nvmlInit(void)
{
    return nvmlInit_v2();
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    return result == NVML_SUCCESS ? "Success" : "Unknown Error";
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *deviceCount)
{
    *deviceCount = COUNT;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    *device = &cards[index];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    *pci = (nvmlPciInfo_t){.bus = device->bus};
    return outcome("pci");
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length)
{
    snprintf(uuid, length, "GPU-%02x000000-0000-0000-0000-0000000000ab", device->bus);
    return outcome("uuid");
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length)
{
    (void)device;
    if (outcome("name") == NVML_SUCCESS)
        snprintf(name, length, "Stand-in by NVML");
    return outcome("name");
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *currentMode, unsigned *pendingMode)
{
    (void)device;
    *currentMode = *pendingMode = NVML_DEVICE_MIG_DISABLE;
    return outcome("mig");
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t *isActive)
{
    (void)device;
    *isActive = link == 0 ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
    return outcome("links");
}

/* Every GPU is on one switch, which the sandbox is not shown. */
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t *pci)
{
    (void)device, (void)link, (void)pci;
    return NVML_ERROR_NOT_SUPPORTED;
}
#endif
