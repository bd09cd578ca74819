/* Lists AMD's GPUs through ROCr, the HSA runtime, in its own order. Under WSL nothing else can. */
#include <stdio.h>
#include <stdlib.h>

#include "helper.h"

enum { SUCCESS = 0, TYPE_GPU = 1, TEXT_SIZE = 64 };
enum {
    INFO_TYPE = 17,
    INFO_CHIP_ID = 0xa000,
    INFO_LOCATION = 0xa006,
    INFO_PRODUCT_NAME = 0xa009,
    INFO_DOMAIN = 0xa00f,
    INFO_UUID = 0xa011,
};

struct agent {
    uint64_t handle;
};

static struct {
    int (*init)(void);
    int (*visit_agents)(int (*visit)(struct agent, void *context), void *context);
    int (*info)(struct agent, int attribute, void *value);
} hsa;

static void check(int status)
{
    if (status != SUCCESS)
        give_up("ROCr failed with status 0x%x", (unsigned)status);
}

/* Nothing but a host bridge is at location 0, so that stands for none. */
static void print_address(struct agent agent)
{
    uint32_t domain = 0, location = 0;
    hsa.info(agent, INFO_DOMAIN, &domain);
    if (hsa.info(agent, INFO_LOCATION, &location) == SUCCESS && location != 0)
        printf("%04x:%02x:%02x.%x", domain, location >> 8 & 0xff, location >> 3 & 0x1f,
               location & 7);
}

static int print_agent(struct agent agent, void *unused)
{
    char uuid[TEXT_SIZE + 1] = "", name[TEXT_SIZE + 1] = "";
    uint32_t type = 0, chip = 0;
    (void)unused;
    check(hsa.info(agent, INFO_TYPE, &type));
    if (type != TYPE_GPU)
        return SUCCESS;
    hsa.info(agent, INFO_UUID, uuid);
    hsa.info(agent, INFO_PRODUCT_NAME, name);
    printf("\ndevice\t");
    print_address(agent);
    printf("\t%s\t%s\t", uuid, name);
    if (hsa.info(agent, INFO_CHIP_ID, &chip) == SUCCESS)
        printf("%x", chip);
    printf("\n");
    return SUCCESS;
}

void list_hsa(void)
{
    unsetenv("ROCR_VISIBLE_DEVICES"); /* rankwire applies it itself */
    /* HIP finds it beside itself, so the loader's path need not lead there. */
    if (!try_load("libhsa-runtime64.so.1"))
        load("/opt/rocm/lib/libhsa-runtime64.so.1");
    need(&hsa.init, "hsa_init");
    need(&hsa.visit_agents, "hsa_iterate_agents");
    need(&hsa.info, "hsa_agent_get_info");
    check(hsa.init());
    check(hsa.visit_agents(print_agent, NULL));
}
