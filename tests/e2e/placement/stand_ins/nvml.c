/* Stands in for NVML, with NVIDIA's own types: a whole GPU at 0000:20:00.0, a forbidden one, and
 * one in MIG mode at 0000:10:00.0. STAND_IN=hang|crash|mismatch makes it misbehave, and
 * STAND_IN=jetson leaves the first GPU alone, without an address. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <nvml.h>

struct nvmlDevice_st {
    unsigned bus, gpu_instance;
    const char *uuid;
};

static struct nvmlDevice_st cards[] = {
    {0x20, 0, "GPU-whole"}, {0x30, 0, ""}, {0x10, 0, "GPU-split"}};
static struct nvmlDevice_st instances[] = {{0x10, 1, "MIG-one"}, {0}, {0x10, 5, "MIG-two"}};

static int acts(const char *role)
{
    const char *asked = getenv("STAND_IN");
    return asked && strcmp(asked, role) == 0;
}

nvmlReturn_t nvmlInit_v2(void)
{
    printf("some chatter, with no newline");
    if (acts("hang"))
        sleep(60);
    if (acts("crash"))
        _exit(139);
    return acts("mismatch") ? NVML_ERROR_LIB_RM_VERSION_MISMATCH : NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    return result == NVML_ERROR_LIB_RM_VERSION_MISMATCH ? "version mismatch" : "other";
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *deviceCount)
{
    *deviceCount = acts("jetson") ? 1 : 3;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    *device = &cards[index];
    return index == 1 ? NVML_ERROR_NO_PERMISSION : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    if (acts("jetson"))
        return NVML_ERROR_NOT_SUPPORTED;
    *pci = (nvmlPciInfo_t){.bus = device->bus, .pciDeviceId = ~0U, .pciSubSystemId = ~0U};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length)
{
    snprintf(uuid, length, "%s", device->uuid);
    return length >= NVML_DEVICE_UUID_V2_BUFFER_SIZE ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length)
{
    snprintf(name, length, "Stand-in %s", device->gpu_instance ? "slice" : "card");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *currentMode, unsigned *pendingMode)
{
    *currentMode = *pendingMode = NVML_DEVICE_MIG_ENABLE;
    return device == &cards[2] ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count)
{
    *count = device == &cards[2] ? 3 : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *migDevice)
{
    *migDevice = &instances[index];
    return instances[index].bus == device->bus ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id)
{
    *id = device->gpu_instance;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id)
{
    *id = 0;
    return device->gpu_instance ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}
