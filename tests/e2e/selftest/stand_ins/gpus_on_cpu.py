"""As sitecustomize, has the real PyTorch show the stand-in driver's GPUs, and compute on the CPU
with Gloo. With STAND_IN=ranks, a rank's device is not the one that the driver listed for it.
With STAND_IN=format, the recorder's JSON has none of the fields that rankwire knows."""

import ctypes
import functools
import os
import sys
import uuid
from types import SimpleNamespace


@functools.cache
def buses():
    driver, count, bus = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
    found = [driver.cuDeviceGet(ctypes.byref(bus), n) or bus.value for n in range(count.value)]
    return found[::-1] if os.environ.get("STAND_IN") == "ranks" and "RANK" in os.environ else found


def properties(device):
    bus = buses()[getattr(device, "index", device)]
    place = {"pci_domain_id": 0, "pci_bus_id": bus, "pci_device_id": 0}
    return SimpleNamespace(uuid=uuid.UUID(bytes=bytes([bus] * 16)), **place)


def pretend():
    import torch.distributed as dist

    torch = sys.modules["torch"]
    arange, start, asked = torch.arange, dist.init_process_group, []

    def init_process_group(backend, device_id=None, **options):
        assert (device_id is not None) == (backend == "nccl")
        asked.append(backend)
        start("gloo", **options)

    torch.arange = lambda *sizes, device=None, **options: arange(*sizes, **options)
    torch.cuda.is_available = lambda: bool(buses())
    torch.cuda.init = lambda: None
    torch.cuda.device_count = lambda: len(buses())
    torch.cuda.set_device = torch.cuda.get_device_properties = properties
    dist.init_process_group = init_process_group
    dist.get_backend = lambda group=None: asked[0]
    bindings = torch._C._distributed_c10d
    bindings._dump_nccl_trace = bindings._dump_fr_trace
    if os.environ.get("STAND_IN") == "format":
        bindings._dump_fr_trace_json = lambda *_: b"{}"


if {"worker", "PyTorch"} & set(sys.orig_argv):
    pretend()
