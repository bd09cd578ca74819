"""What a rank asks of PyTorch, on any kind of device: the device itself, and a process group."""

import atexit
import sys
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from . import _xpu
from ._native import Error, say
from ._placement import Rank, masks_among
from ._store import open_store


def runtime(device_type: str) -> Any:
    """torch.cuda, torch.xpu or torch.cpu."""
    return getattr(torch, device_type)


def select_device(device: torch.device) -> None:
    """For the calling thread. One that never does so opens a context on device 0."""
    if device.type == "xpu":
        _xpu.require()
    count = runtime(device.type).device_count()
    if device.type != "cpu" and device.index >= count:
        raise Error(
            f"this rank's device is {device}, but PyTorch {torch.__version__} finds {count} of that"
            " kind.\nInstall the build of PyTorch for these GPUs and their driver, or give"
            " accelerator='cpu'."
        )
    try:
        runtime(device.type).set_device(device)
    except RuntimeError as error:
        raise Error(
            f"PyTorch cannot use {device}: {str(error).strip()}\n'rankwire doctor' checks the"
            " devices and their driver."
        ) from error


def _check_mask_was_read(me: Rank, device_type: str) -> None:
    """Even is_available() makes a runtime read its mask, and PyTorch does not count that as a
    start. Every rank's device 0 would then be the same one. device_count() reads the mask anew."""
    count_in_runtime = getattr(torch._C, f"_{device_type}_getDeviceCount", None)
    masks = masks_among(me.env)
    if masks and count_in_runtime and count_in_runtime() > me.device_count:
        raise Error(
            f"it is too late to set {masks[0]}: torch.{device_type} has looked for its devices.\n"
            f"Call init() before anything does, torch.{device_type}.is_available() included."
        )


def take_device(me: Rank, is_first_time: bool) -> torch.device:
    """Gloo needs no device, so with it a job can be tried on a machine that is only described."""
    device = torch.device(me.device)
    try:
        select_device(device)
    except Error as error:
        if me.backend != "gloo":
            raise
        if is_first_time and not me.local_rank:
            say(f"warning: Gloo goes on without a device: {str(error).splitlines()[0]}")
    _check_mask_was_read(me, device.type)
    return device


def _backends_to_outlive_groups() -> list[object]:
    """Before PyTorch 2.8 a group's destructor keeps the GIL while it joins Gloo's threads, which
    may need that to free a tensor. The backend's own object lets go of the GIL."""
    if torch.__version__ >= (2, 8):
        return []
    cpu, groups = torch.device("cpu"), dist.distributed_c10d._world.pg_map
    return [group._get_backend(cpu) for group in groups if cpu in group._device_types]


def _end_group() -> None:
    """After an uncaught exception the other ranks are still in their collectives. A GPU's backend
    would wait for them here, and the launcher would never learn of the failure."""
    has_failed = hasattr(sys, "last_value")
    if dist.is_initialized() and (not has_failed or dist.get_backend() == "gloo"):
        backends = _backends_to_outlive_groups()
        dist.destroy_process_group()
        backends.clear()


def start_group(
    backend: str, device: torch.device, rank: int, world_size: int, timeout: timedelta | None
) -> None:
    """Starts the default group, through the store at MASTER_ADDR and MASTER_PORT."""
    # oneCCL is paired with Gloo, which PyTorch then prefers for broadcast_object_list and its
    # like: those have been reported to hang on ccl.
    if backend == "xccl":
        backend = f"cpu:gloo,xpu:{_xpu.collectives()}"
    arguments: dict[str, Any] = {"timeout": timeout} if timeout else {}
    # The releases of PyTorch that need ccl take device_id for CUDA alone.
    if device.type != "cpu" and backend != "gloo" and not backend.endswith(":ccl"):
        arguments["device_id"] = device
    try:
        store = open_store(rank, world_size, timeout or dist.default_pg_timeout)
        dist.init_process_group(backend, store=store, rank=rank, world_size=world_size, **arguments)
    except Error:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise Error(
            f"rank {rank} cannot start the {backend} process group: {error}\nIf another rank failed"
            " first, its message has the cause. 'rankwire doctor' checks this host."
        ) from error
    atexit.unregister(_end_group)
    atexit.register(_end_group)
