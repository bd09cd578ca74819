/* Lists NVIDIA's GPUs through the CUDA driver, in the same rows as NVML. This is what PyTorch falls
 * back on too: a container may be given the one library without the other. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "helper.h"

enum { SUCCESS = 0, NO_DEVICE = 100, UUID_SIZE = 16, TEXT_SIZE = 96 };

static struct {
    int (*init)(unsigned flags);
    int (*count)(int *);
    int (*device)(int *, int ordinal);
    int (*address)(char *, int size, int device);
    int (*uuid)(unsigned char *, int device);
    int (*name)(char *, int size, int device);
} cuda;

static void check(int status)
{
    if (status != SUCCESS)
        give_up("CUDA failed with status %d", status);
}

/* Only the count matters to a job, so the other questions may be refused. */
static void print_device(int device, const char *uuid_prefix)
{
    char address[TEXT_SIZE] = "", name[TEXT_SIZE] = "";
    unsigned char uuid[UUID_SIZE];
    cuda.address(address, sizeof address, device);
    cuda.name(name, sizeof name, device);
    printf("\ndevice\t%s\t", address);
    if (cuda.uuid(uuid, device) == SUCCESS) {
        printf("%s", uuid_prefix);
        print_uuid(uuid);
    }
    printf("\t%s\t\n", name);
}

void list_cuda(void)
{
    /* rankwire applies the mask itself. But CUDA shows a MIG instance only if that names it. */
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    bool is_mig = mask && strncmp(mask, "MIG-", strlen("MIG-")) == 0;
    if (!is_mig)
        unsetenv("CUDA_VISIBLE_DEVICES");
    setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
    load("libcuda.so.1");
    need(&cuda.init, "cuInit");
    need(&cuda.count, "cuDeviceGetCount");
    need(&cuda.device, "cuDeviceGet");
    need(&cuda.address, "cuDeviceGetPCIBusId");
    need(&cuda.name, "cuDeviceGetName");
    need(&cuda.uuid, is_mig ? "cuDeviceGetUuid_v2" : "cuDeviceGetUuid");

    int count = 0, status = cuda.init(0);
    if (status == NO_DEVICE)
        return;
    check(status);
    check(cuda.count(&count));
    for (int ordinal = 0, device; ordinal < count; ordinal++) {
        check(cuda.device(&device, ordinal));
        print_device(device, is_mig ? "MIG-" : "GPU-");
    }
}
