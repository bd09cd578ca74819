"""Stands in for a PyTorch that has devices, as far as listing them goes.

BUILD is cuda, hip or xpu, and GPUS has each card's bus. For cuda it asks the stand-in for the
driver. For the others it reads the masks as the vendors' sources do, and STAND_IN=order has it
number the cards backwards. STAND_IN=old leaves out what PyTorch 2.3 does not tell.
"""

import ctypes
import os
import struct
import uuid
from types import SimpleNamespace

__version__ = "0.0+stand-in"
BUILD, ROLE = os.environ["BUILD"], os.environ.get("STAND_IN")
BUSES = [int(bus[:2], 16) for bus in os.environ["GPUS"].split()][:: -1 if ROLE == "order" else 1]
version = SimpleNamespace(**{BUILD: "1.0"})


def properties(raw, bus=None):
    place = {} if bus is None else {"pci_domain_id": 0, "pci_bus_id": bus, "pci_device_id": 0}
    return object() if ROLE == "old" else SimpleNamespace(uuid=uuid.UUID(bytes=raw), **place)


def of_cuda():
    driver, number = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(number))
    for ordinal in range(number.value):
        raw = ctypes.create_string_buffer(16)
        driver.cuDeviceGet(ctypes.byref(number), ordinal)
        driver.cuDeviceGetUuid_v2(raw, number)
        yield properties(raw.raw, number.value)


def unique_id(bus):
    return f"{bus:02x}ab{0:012}"


def narrow(buses, mask, is_rocr):
    kept = []
    for entry in mask.split(","):
        entry = entry.strip() if is_rocr else entry
        named = [
            bus
            for n, bus in enumerate(buses)
            if entry == str(n) or (len(entry) > 4 and f"GPU-{unique_id(bus)}".startswith(entry))
        ]
        if not named or (is_rocr and named[0] in kept):
            break
        kept += [named[0]] * (named[0] not in kept)
    return kept


def of_hip():
    first = os.environ.get("ROCR_VISIBLE_DEVICES")
    second = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
    buses = BUSES if first is None else narrow(BUSES, first, is_rocr=True)
    buses = buses if second is None else narrow(buses, second, is_rocr=False)
    return [properties(unique_id(bus).encode(), bus) for bus in buses]


def of_xpu():
    """Each card has two tiles. A unit is a bus, and its tile plus one."""
    is_flat = os.environ.get("ZE_FLAT_DEVICE_HIERARCHY") != "COMPOSITE"
    units = [(bus, part) for bus in BUSES for part in ((1, 2) if is_flat else (0,))]
    names = {str(n): unit for n, unit in enumerate(units)}
    if not is_flat:
        names |= {f"{n}.{tile}": (bus, tile + 1) for n, bus in enumerate(BUSES) for tile in (0, 1)}
    if mask := os.environ.get("ZE_AFFINITY_MASK"):
        units = [unit for name, unit in names.items() if name in mask.split(",")]
    chosen = os.environ.get("ONEAPI_DEVICE_SELECTOR", "").partition(":")[2]
    units = [units[int(chosen)]] if chosen.isdigit() else units
    return [
        properties(struct.pack("<4H3B4xB", 0x8086, 0x0BD6, 0x2F, 0, bus, 0, 0, part))
        for bus, part in units
    ]


DEVICES = list({"cuda": of_cuda, "hip": of_hip, "xpu": of_xpu}[BUILD]())
cuda = xpu = SimpleNamespace(
    is_available=lambda: bool(DEVICES),
    init=lambda: None,
    device_count=lambda: len(DEVICES),
    get_device_properties=DEVICES.__getitem__,
)
