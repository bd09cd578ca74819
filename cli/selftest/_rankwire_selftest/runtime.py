"""A program that asks CUDA's driver or PyTorch for its devices, and writes the answer to a file.

A runtime reads its mask once, so each question takes a process.
"""

from __future__ import annotations

import ctypes
import importlib.util
import json
import sys
import uuid
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .identity import Identity, from_names, from_pytorch

# From cuda.h. A mask that hides all gives the first, and one that makes no sense the second.
CUDA_ERROR_NO_DEVICE, CUDA_ERROR_INVALID_DEVICE = 100, 101


def identify_for_cuda(cuda: ctypes.CDLL, ordinal: int) -> Identity:
    device = ctypes.c_int()
    raw, address = ctypes.create_string_buffer(16), ctypes.create_string_buffer(32)
    if cuda.cuDeviceGet(ctypes.byref(device), ordinal) != 0:
        return Identity()
    # Only the newer call gives a MIG instance's own.
    get_uuid = getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid
    has_uuid = get_uuid(raw, device) == 0
    has_address = cuda.cuDeviceGetPCIBusId(address, len(address), device) == 0
    name = f"GPU-{uuid.UUID(bytes=raw.raw)}"
    return from_names(name if has_uuid else None, address.value.decode() if has_address else None)


def ask_cuda() -> dict[str, Any]:
    """PyTorch's CUDA runtime gets its devices from this library, which takes no import to ask."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return {"problem": str(error)}
    status, count, version = cuda.cuInit(0), ctypes.c_int(), ctypes.c_int()
    status = status or cuda.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, CUDA_ERROR_NO_DEVICE, CUDA_ERROR_INVALID_DEVICE):
        name = ctypes.c_char_p()
        cuda.cuGetErrorName(status, ctypes.byref(name))
        return {"problem": f"cuInit gave error {status} {(name.value or b'').decode()}".strip()}
    cuda.cuDriverGetVersion(ctypes.byref(version))
    return {
        "vendor": "nvidia",
        "version": f"{version.value // 1000}.{version.value % 1000 // 10}",
        "devices": [asdict(identify_for_cuda(cuda, n)) for n in range(count.value)],
    }


def vendor_of(torch: Any) -> str | None:
    """The one that this PyTorch was built for."""
    builds = {"hip": "amd", "cuda": "nvidia", "xpu": "intel"}
    return next((who for build, who in builds.items() if getattr(torch.version, build, None)), None)


def devices_of(torch: Any, vendor: str) -> list[Identity]:
    """Until its runtime has started, PyTorch counts with its own reading of the mask."""
    runtime = torch.xpu if vendor == "intel" else torch.cuda
    if not runtime.is_available():
        return []
    runtime.init()
    count = runtime.device_count()
    return [from_pytorch(vendor, runtime.get_device_properties(n)) for n in range(count)]


def ask_pytorch() -> dict[str, Any]:
    if not importlib.util.find_spec("torch"):
        return {"problem": f"it is not installed for {sys.executable}"}
    import torch

    vendor = vendor_of(torch)
    with warnings.catch_warnings(record=True) as caught:  # which say why there is no device
        warnings.simplefilter("always")
        devices = devices_of(torch, vendor) if vendor else []
    return {
        "vendor": vendor,
        "version": str(torch.__version__),
        "devices": [asdict(device) for device in devices],
        "remark": "\n".join(str(warning.message) for warning in caught),
    }


def main(runtime: str, file: str) -> None:
    answer = ask_cuda() if runtime == "CUDA" else ask_pytorch()
    Path(file).write_text(json.dumps(answer))
