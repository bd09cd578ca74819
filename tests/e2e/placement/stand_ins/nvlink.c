/*
 * Stands in for NVML, with NVIDIA's own types, on a host with NVLink.
 *
 * GPUS has a word for each GPU: its bus, a colon, and a letter or a bus for each link, as in
 * "14:s,s 34:15,-". A link leads to a switch that is not shown (s), to a CPU (c) or nowhere (-).
 * FABRIC is "STATE STATUS CLUSTER CLIQUE", in numbers. STAND_IN=old leaves the links' types untold,
 * and STAND_IN=hang never answers.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <nvml.h>

struct nvmlDevice_st {
    unsigned bus, link_count;
    const char *links[NVML_NVLINK_MAX_LINKS];
};

static struct nvmlDevice_st cards[16];
static unsigned card_count;

static int acts(const char *role)
{
    const char *asked = getenv("STAND_IN");
    return asked && strcmp(asked, role) == 0;
}

nvmlReturn_t nvmlInit_v2(void)
{
    if (acts("hang"))
        sleep(60);
    for (char *rest = getenv("GPUS"), *word; (word = strsep(&rest, " "));) {
        struct nvmlDevice_st *card = &cards[card_count++];
        card->bus = (unsigned)strtoul(strsep(&word, ":"), NULL, 16);
        while (word)
            card->links[card->link_count++] = strsep(&word, ",");
    }
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    return result == NVML_SUCCESS ? "no error" : "an error";
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *deviceCount)
{
    *deviceCount = card_count;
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
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length)
{
    unsigned two = device->bus * 0x0101U;
    snprintf(uuid, length, "GPU-%1$04x%1$04x-%1$04x-%1$04x-%1$04x-%1$04x%1$04x%1$04x", two);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length)
{
    snprintf(name, length, "Stand-in with %u links", device->link_count);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t *isActive)
{
    if (link >= device->link_count)
        return link < NVML_NVLINK_MAX_LINKS ? NVML_ERROR_NOT_SUPPORTED
                                            : NVML_ERROR_INVALID_ARGUMENT;
    *isActive = *device->links[link] == '-' ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED;
    return *device->links[link] == '?' ? NVML_ERROR_UNKNOWN : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *pNvLinkDeviceType)
{
    if (acts("old"))
        return NVML_ERROR_NOT_SUPPORTED;
    *pNvLinkDeviceType = *device->links[link] == 's'   ? NVML_NVLINK_DEVICE_TYPE_SWITCH
                         : *device->links[link] == 'c' ? NVML_NVLINK_DEVICE_TYPE_IBMNPU
                                                       : NVML_NVLINK_DEVICE_TYPE_GPU;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t *pci)
{
    *pci = *device->links[link] == 's'
               ? (nvmlPciInfo_t){.domain = ~0U, .bus = 0xff, .device = 0xff}
               : (nvmlPciInfo_t){.bus = (unsigned)strtoul(device->links[link], NULL, 16)};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *gpuFabricInfo)
{
    nvmlGpuFabricInfo_v2_t info = {.version = nvmlGpuFabricInfo_v2};
    const char *fabric = getenv("FABRIC");
    (void)device;
    if (memcmp(gpuFabricInfo, &info, sizeof info.version) != 0)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (!fabric || sscanf(fabric, "%hhu %u %hhu %u", &info.state, &info.status,
                          &info.clusterUuid[15], &info.cliqueId) != 4)
        return NVML_ERROR_NOT_SUPPORTED;
    memcpy(gpuFabricInfo, &info, sizeof info);
    return NVML_SUCCESS;
}
