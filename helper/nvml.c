/* Lists the GPUs and MIG instances that NVML can open, and what it knows of their NVLinks. */
#include <stdio.h>
#include <string.h>

#include "helper.h"

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, GPU_IS_LOST = 15 };
enum { MIG_ENABLED = 1, TEXT_SIZE = 96 };
enum { TO_GPU, TO_CPU, TO_SWITCH, TO_UNKNOWN = 0xff, MAX_LINKS = 64 };
enum { NO_FABRIC = 0, REGISTERED = 3 };

typedef struct nvml_device *device_t;

struct pci_info {
    char legacy_id[16];
    unsigned domain, bus, device, ids[2];
    char id[32];
};

/* Version 2. */
struct fabric_info {
    unsigned version;
    unsigned char cluster[16];
    int status;
    unsigned clique;
    unsigned char state;
    unsigned health;
};

static struct {
    int (*init)(void);
    const char *(*error_text)(int);
    int (*count)(unsigned *);
    int (*device)(unsigned, device_t *);
    int (*pci)(device_t, struct pci_info *);
    int (*uuid)(device_t, char *, unsigned);
    int (*name)(device_t, char *, unsigned);
    int (*mig_mode)(device_t, unsigned *current, unsigned *pending);
    int (*mig_slots)(device_t, unsigned *);
    int (*mig_device)(device_t, unsigned, device_t *);
    int (*gpu_instance)(device_t, unsigned *);
    int (*compute_instance)(device_t, unsigned *);
    int (*link_state)(device_t, unsigned link, int *is_active);
    int (*link_type)(device_t, unsigned link, int *);
    int (*link_pci)(device_t, unsigned link, struct pci_info *);
    int (*fabric)(device_t, struct fabric_info *);
} nvml;

static void check(int status)
{
    if (status != SUCCESS)
        give_up("%s", nvml.error_text(status));
}

/* Jetson and WSL support few queries, and a sandbox may refuse any with any status. The GPU
 * computes all the same. */
static bool is_answered(int status)
{
    check(status == GPU_IS_LOST ? status : SUCCESS);
    return status == SUCCESS;
}

static void print_device(device_t device, const char *address, const char *mig_path)
{
    char uuid[TEXT_SIZE] = "", name[TEXT_SIZE] = "";
    if (!is_answered(nvml.uuid(device, uuid, sizeof uuid)))
        *uuid = '\0';
    nvml.name(device, name, sizeof name);
    printf("\ndevice\t%s\t%s\t%s\t%s\n", address, uuid, name, mig_path);
}

static void find_address(device_t card, char address[static TEXT_SIZE])
{
    struct pci_info pci = {0};
    if (is_answered(nvml.pci(card, &pci)))
        snprintf(address, TEXT_SIZE, "%04x:%02x:%02x.0", pci.domain, pci.bus, pci.device);
}

static bool is_in_mig_mode(device_t card)
{
    unsigned current, pending;
    return nvml.mig_mode && nvml.mig_mode(card, &current, &pending) == SUCCESS &&
           current == MIG_ENABLED;
}

static void print_instances(device_t card, const char *address)
{
    need(&nvml.mig_slots, "nvmlDeviceGetMaxMigDeviceCount");
    need(&nvml.mig_device, "nvmlDeviceGetMigDeviceHandleByIndex");
    need(&nvml.gpu_instance, "nvmlDeviceGetGpuInstanceId");
    need(&nvml.compute_instance, "nvmlDeviceGetComputeInstanceId");
    char uuid[TEXT_SIZE] = "", path[2 * TEXT_SIZE];
    unsigned slots = 0, gpu_id = 0, compute_id = 0;
    check(nvml.uuid(card, uuid, sizeof uuid));
    check(nvml.mig_slots(card, &slots));
    for (unsigned slot = 0; slot < slots; slot++) {
        device_t instance;
        if (nvml.mig_device(card, slot, &instance) != SUCCESS)
            continue; /* an empty slot, or another job's */
        check(nvml.gpu_instance(instance, &gpu_id));
        check(nvml.compute_instance(instance, &compute_id));
        snprintf(path, sizeof path, "%s/%u/%u", uuid, gpu_id, compute_id);
        print_device(instance, address, path);
    }
}

static void print_card(device_t card, const char *address)
{
    if (is_in_mig_mode(card))
        print_instances(card, address);
    else
        print_device(card, address, "");
}

/* A switch that this machine is not shown has an address of all ones, or none. Drivers before 470
 * do not tell the type. */
static void print_far_end(device_t card, unsigned link)
{
    struct pci_info pci = {0};
    int type = TO_UNKNOWN;
    if (nvml.link_type)
        nvml.link_type(card, link, &type);
    bool is_shown = nvml.link_pci(card, link, &pci) == SUCCESS && pci.device != 0xff;
    if (type == TO_SWITCH || (type == TO_UNKNOWN && !is_shown))
        printf("\tswitch");
    else if (type == TO_GPU && !is_shown)
        give_up("it does not say which GPU an NVLink leads to");
    else if (type != TO_CPU)
        printf("\t%04x:%02x:%02x.0", pci.domain, pci.bus, pci.device);
}

static void print_links(device_t card, const char *address)
{
    need(&nvml.link_state, "nvmlDeviceGetNvLinkState");
    need(&nvml.link_pci, "nvmlDeviceGetNvLinkRemotePciInfo_v2");
    find(&nvml.link_type, "nvmlDeviceGetNvLinkRemoteDeviceType");
    if (is_in_mig_mode(card))
        return;
    printf("\ndevice\t%s", address);
    for (unsigned link = 0; link < MAX_LINKS; link++) {
        int is_active = 0, status = nvml.link_state(card, link, &is_active);
        check(status == INVALID_ARGUMENT || status == NOT_SUPPORTED ? SUCCESS : status);
        if (status == SUCCESS && is_active)
            print_far_end(card, link);
    }
    printf("\n");
}

/* A cluster of all zeros is NVLink that ends at this host. */
static void print_domain(const struct fabric_info *info)
{
    static const unsigned char none[sizeof info->cluster];
    if (memcmp(info->cluster, none, sizeof none) == 0)
        return;
    print_uuid(info->cluster);
    printf(".%u", info->clique);
}

static void print_registration(device_t card, const char *address)
{
    struct fabric_info info = {.version = sizeof info | 2 << 24};
    need(&nvml.fabric, "nvmlDeviceGetGpuFabricInfoV");
    if (nvml.fabric(card, &info) != SUCCESS || info.state == NO_FABRIC ||
        (info.state == REGISTERED && info.status == NOT_SUPPORTED))
        return;
    const char *outcome = info.status == SUCCESS ? "done" : "failed";
    printf("\ndevice\t%s\t%s\t", address, info.state == REGISTERED ? outcome : "waiting");
    print_domain(&info);
    printf("\n");
}

static void visit_cards(void (*print)(device_t card, const char *address))
{
    load("libnvidia-ml.so.1");
    need(&nvml.init, "nvmlInit_v2");
    need(&nvml.error_text, "nvmlErrorString");
    need(&nvml.count, "nvmlDeviceGetCount_v2");
    need(&nvml.device, "nvmlDeviceGetHandleByIndex_v2");
    need(&nvml.pci, "nvmlDeviceGetPciInfo_v3");
    need(&nvml.uuid, "nvmlDeviceGetUUID");
    need(&nvml.name, "nvmlDeviceGetName");
    find(&nvml.mig_mode, "nvmlDeviceGetMigMode");

    unsigned count = 0;
    check(nvml.init());
    check(nvml.count(&count));
    for (unsigned i = 0; i < count; i++) {
        device_t card;
        char address[TEXT_SIZE] = "";
        if (nvml.device(i, &card) != SUCCESS)
            continue; /* not ours to open, so CUDA skips it too */
        find_address(card, address);
        print(card, address);
    }
}

void list_nvml(void)
{
    visit_cards(print_card);
}

void list_nvml_links(void)
{
    visit_cards(print_links);
}

void list_nvml_fabric(void)
{
    visit_cards(print_registration);
}
