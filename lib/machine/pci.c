#include "machine/pci.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum {
    VENDOR_AMD = 0x1002,
    VENDOR_NVIDIA = 0x10de,
    VENDOR_CRAY = 0x17db,
    VENDOR_AMAZON = 0x1d0f,
    VENDOR_HPE = 0x1590,
    VENDOR_INTEL = 0x8086,
};

static bool take_hex(const char **text, unsigned long limit, char follower, unsigned long *value)
{
    char *end;
    *value = strtoul(*text, &end, 16);
    bool good = isxdigit((unsigned char)**text) && *value <= limit && *end == follower;
    *text = end + 1;
    return good;
}

bool rw_pci_parse(const char *text, char address[static RW_PCI_SIZE])
{
    unsigned long domain, bus, slot, function;
    if (!take_hex(&text, UINT32_MAX, ':', &domain) || !take_hex(&text, 0xff, ':', &bus) ||
        !take_hex(&text, 0xff, '.', &slot) || !take_hex(&text, 0xf, '\0', &function))
        return false;
    snprintf(address, RW_PCI_SIZE, "%04lx:%02lx:%02lx.%lx", domain, bus, slot, function);
    return true;
}

int rw_pci_compare(const char *a, const char *b)
{
    int longer = (int)strlen(a) - (int)strlen(b);
    return longer ? longer : strcmp(a, b);
}

bool rw_pci_same_slot(const char *a, const char *b)
{
    return *a && strncmp(a, b, strcspn(a, ".") + 1) == 0;
}

int rw_pci_number(const char *text)
{
    unsigned long number;
    return text && take_hex(&text, 0xffffff, '\0', &number) ? (int)number : RW_UNKNOWN;
}

bool rw_pci_is_gpu_class(int class)
{
    return class == 0x0300 || class == 0x0302 || class == 0x0380 || class == 0x1200;
}

bool rw_pci_is_accelerator(struct rw_pci_ids ids, enum rw_vendor *vendor)
{
    enum { ATI_RAGE_XL = 0x4752, ATI_ES1000 = 0x515e }; /* the console of older servers */
    if (!rw_pci_is_gpu_class(ids.class))
        return false;
    switch (ids.vendor) {
    case VENDOR_NVIDIA:
        *vendor = RW_NVIDIA;
        return true;
    case VENDOR_AMD:
        *vendor = RW_AMD;
        return ids.product != ATI_RAGE_XL && ids.product != ATI_ES1000;
    case VENDOR_INTEL:
        *vendor = RW_INTEL;
        return ids.class != 0x1200; /* its NPUs, which torch.xpu does not drive */
    default:
        return false;
    }
}

bool rw_pci_is_fabric(struct rw_pci_ids ids, enum rw_fabric *fabric)
{
    if (ids.vendor == VENDOR_AMAZON && ids.product >> 4 == 0xefa)
        *fabric = RW_EFA;
    else if ((ids.vendor == VENDOR_CRAY && ids.product == 0x0501) ||
             (ids.vendor == VENDOR_HPE && ids.product == 0x0371))
        *fabric = RW_SLINGSHOT;
    else if (ids.class == 0x0207 || ids.class == 0x0c06)
        *fabric = RW_INFINIBAND;
    else
        return false;
    return true;
}

bool rw_pci_is_intel_max(int product)
{
    return (product >= 0x0bd0 && product <= 0x0bdb) || product == 0x0b69 || product == 0x0b6e;
}

void rw_pci_describe(struct rw_device *device, int product)
{
    device->product = product;
    /* Since Kaveri, the GPUs in AMD's processors have ids in this range, and its cards do not. */
    if (device->vendor == RW_AMD)
        device->integrated = product >= 0x1100 && product <= 0x1fff;
    if (device->vendor != RW_INTEL)
        return;
    bool is_max = rw_pci_is_intel_max(product);
    bool is_max_1100 = product >= 0x0bd9 || product == 0x0b6e;
    device->tiles = is_max && !is_max_1100 ? 2 : 1;
    device->integrated = !is_max && rw_starts_with(device->site.pci, "0000:00:02.");
}
