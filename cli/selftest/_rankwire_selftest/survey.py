"""What rankwire and the runtimes each see of this machine. The checks begin from this."""

from __future__ import annotations

import json
import math
import os
import platform
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from .checks import FAILED, Stopped
from .identity import Identity, from_rankwire
from .runner import ENTRY, Runner

REFUSED = 125
ACCELERATORS = {"nvidia": "cuda", "amd": "rocm", "intel": "xpu"}
MASKS = {
    "nvidia": ["CUDA_VISIBLE_DEVICES"],
    "amd": ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"],
    "intel": ["ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"],
}
ORDERS = "CUDA_DEVICE_ORDER", "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_PCI_ID_DEVICE_ORDER"


@dataclass(frozen=True)
class Answer:
    """A runtime's, as runtime.py writes it."""

    runtime: str
    vendor: str | None = None
    version: str | None = None
    devices: list[Identity] = field(default_factory=list)
    problem: str | None = None  # why there is no answer
    remark: str | None = None


@dataclass(frozen=True)
class Plan:
    ranks: list[dict[str, Any]]
    remark: str  # its warnings, or why it refuses

    @property
    def devices(self) -> list[Identity]:
        return [from_rankwire(rank) for rank in self.ranks if rank["vendor"]]


def ask(
    runner: Runner, runtime: str, variables: Mapping[str, str | None] = {}, limit: float = math.inf
) -> Answer:
    file = runner.new_folder() / "answer"
    variables = {**variables, "PYTORCH_NVML_BASED_CUDA_CHECK": None}
    ended = runner.run([sys.executable, ENTRY, "runtime", runtime, str(file)], variables, limit)
    if not file.exists():
        last_words = ended.stderr.strip().splitlines()[-1:]
        problem = ": ".join([f"Python {ended.how}", *last_words])
        return Answer(runtime, problem=problem, remark=ended.output)
    answer = json.loads(file.read_text())
    answer["devices"] = [Identity(**device) for device in answer.get("devices", [])]
    return Answer(runtime, **answer)


def plan(runner: Runner, options: list[str], variables: Mapping[str, str | None] = {}) -> Plan:
    """By default it has a rank for each device. Where rankwire sees none, it may refuse."""
    ended = runner.run([runner.rankwire, "plan", "--json", "--nnodes=1", *options], variables)
    if ended.status == REFUSED:
        return Plan([], ended.stderr)
    if ended.status != 0:
        raise Stopped(FAILED, f"'rankwire plan' {ended.how}", ended.output)
    document = json.loads(ended.stdout)
    return Plan(document["ranks"], "\n".join(document["warnings"]))


class Survey:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        with ThreadPoolExecutor() as pool:
            pytorch = pool.submit(ask, runner, "PyTorch")
            cuda = pool.submit(ask, runner, "CUDA", limit=runner.seconds / 2)
            # A cloud's file for NCCL would replace the PCI tree that the vendors' tools show.
            self.topology = runner.json(["topo"], {"NCCL_TOPO_FILE": ""})
            self.default = plan(runner, [])
            self.pytorch, self.cuda = pytorch.result(), cuda.result()
        chosen = next((rank["vendor"] for rank in self.default.ranks), None)
        # Of two vendors, the one whose devices PyTorch can use.
        self.vendor: str | None = (
            self.pytorch.vendor
            if self.pytorch.devices
            else "nvidia"
            if self.cuda.devices
            else chosen
        )
        self.options = [f"--accelerator={ACCELERATORS[self.vendor]}"] if self.vendor else []
        self.plan = self.default if self.vendor == chosen else plan(runner, self.options)

    @property
    def has_mig(self) -> bool:
        names = (rank["uuid"] or "" for rank in self.plan.ranks)
        return any(name.startswith("MIG-") for name in names)

    def describe(self) -> dict[str, object]:
        """Only variables that choose devices are told."""
        names = sorted({*ORDERS, *(name for masks in MASKS.values() for name in masks)})
        usable = [device for device in self.topology["devices"] if not device["problem"]]
        return {
            "architecture": platform.machine(),
            "kernel": platform.release(),
            "libc": " ".join(platform.libc_ver()).strip() or None,
            "python": platform.python_version(),
            "pytorch": self.pytorch.version,
            "cuda_driver": self.cuda.version,
            "devices": [device["model"] or device["vendor"] for device in usable],
            "variables": {name: os.environ[name] for name in names if name in os.environ},
            "sysroot": os.environ.get("RANKWIRE_SYSROOT") or None,
        }
