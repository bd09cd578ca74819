/* Stands in for ROCr, with AMD's own types: a CPU, a GPU at 0001:c1:00.0, and one that has neither
 * an address nor a UUID. STAND_IN=fail makes it fail, as ROCr does without KFD's topology. */
#include <stdlib.h>
#include <string.h>

#include <hsa/hsa_ext_amd.h>

static const struct agent {
    hsa_device_type_t type;
    uint32_t domain, location, chip;
    char uuid[21], name[64];
} agents[] = {
    {HSA_DEVICE_TYPE_CPU, .uuid = "CPU-XX"},
    {HSA_DEVICE_TYPE_GPU, 1, 0xc100, 0x744c, "GPU-00000000000000ab", "Stand-in Radeon"},
    {HSA_DEVICE_TYPE_GPU, .chip = 0x744c, .uuid = "GPU-XX"},
};

/* NOLINTNEXTLINE(clang-diagnostic-missing-prototypes): the header has it without its (void). */
hsa_status_t hsa_init(void)
{
    return getenv("STAND_IN") || getenv("ROCR_VISIBLE_DEVICES") ? HSA_STATUS_ERROR_OUT_OF_RESOURCES
                                                                : HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*callback)(hsa_agent_t agent, void *data), void *data)
{
    hsa_status_t status = HSA_STATUS_SUCCESS;
    for (size_t i = 0; status == HSA_STATUS_SUCCESS && i < sizeof agents / sizeof *agents; i++)
        status = callback((hsa_agent_t){i}, data);
    return status;
}

#define GIVE(member) (memcpy(value, &it->member, sizeof it->member), HSA_STATUS_SUCCESS)

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value)
{
    const struct agent *it = &agents[agent.handle];
    switch ((int)attribute) {
    case HSA_AGENT_INFO_DEVICE:
        return GIVE(type);
    case HSA_AMD_AGENT_INFO_DOMAIN:
        return GIVE(domain);
    case HSA_AMD_AGENT_INFO_BDFID:
        return GIVE(location);
    case HSA_AMD_AGENT_INFO_CHIP_ID:
        return GIVE(chip);
    case HSA_AMD_AGENT_INFO_UUID:
        return GIVE(uuid);
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
        return GIVE(name);
    default:
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    }
}
