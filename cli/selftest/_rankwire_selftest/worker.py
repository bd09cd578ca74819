"""A rank of the test's jobs. It notes what it finds at once, as the next step may hang."""

from __future__ import annotations

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .identity import from_pytorch
from .runtime import vendor_of

ELEMENTS = 1 << 18
ROUNDS = 3
STATUS_SECONDS = 5
DUMPS = {"gloo": "_dump_fr_trace", "nccl": "_dump_nccl_trace", "xccl": "_dump_xccl_trace"}


def must_be_seen(torch: Any, backend: str) -> bool:
    """Whether PyTorch itself has a record of our collectives that rankwire is meant to read.
    rankwire watches no Python without the GIL, and a dump of RCCL's may block."""
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return False
    if backend == "nccl" and torch.version.hip:
        return False
    try:
        dump = getattr(torch._C._distributed_c10d, DUMPS[backend])(True, False, False)
    except (AttributeError, TypeError):  # It is too old.
        return False
    return bool(pickle.loads(dump).get("entries"))


class Worker:
    def __init__(self, folder: Path) -> None:
        self.folder, self.orders = folder, json.loads((folder / "orders").read_text())
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        # If a thread of Gloo's is the last to hold one, PyTorch 2.3 may deadlock as the group ends.
        self.messages: list[Any] = []

    def note(self, **facts: object) -> None:
        with (self.folder / f"rank{self.rank}").open("a") as file:
            print(json.dumps(facts), file=file)

    def wait_for_all(self, point: str) -> None:
        """Through files, since a wait in the store or in a collective would count as a stall."""
        (self.folder / f"{point}{self.rank}").touch()
        while not all((self.folder / f"{point}{rank}").exists() for rank in range(self.size)):
            time.sleep(0.01)

    def join(self, torch: Any) -> Any:
        """Gives its device. Under torchrun alone, it does what scripts for that do."""
        if self.orders["calls_init"]:
            import rankwire

            return torch.device(rankwire.init().device)
        if self.orders["is_control"]:
            kind, backend = self.orders["device_type"], self.orders["backend"]
            device = torch.device(kind if kind == "cpu" else f"{kind}:{os.environ['LOCAL_RANK']}")
        else:
            device = torch.device(os.environ["RANKWIRE_DEVICE"])
            backend = os.environ["RANKWIRE_DIST_BACKEND"]
        if device.type != "cpu":
            getattr(torch, device.type).set_device(device)
        self.wait_for_all("ready")
        eager = {"device_id": device} if backend == "nccl" else {}
        torch.distributed.init_process_group(backend, **eager)
        return device

    def describe(self, torch: Any, device: Any) -> None:
        self.note(device=str(device), backend=str(torch.distributed.get_backend()))
        if device.type != "cpu":
            properties = getattr(torch, device.type).get_device_properties(device)
            self.note(identity=asdict(from_pytorch(vendor_of(torch) or "", properties)))

    def has_right_sum(self, torch: Any, device: Any) -> bool:
        """Small whole numbers, whose sum is exact in any order."""
        pattern = (torch.arange(ELEMENTS, device=device) % 251).float()
        message = pattern + self.rank
        self.messages.append(message)
        torch.distributed.all_reduce(message)
        return bool(torch.equal(message, pattern * self.size + sum(range(self.size))))

    def ask_status(self, torch: Any) -> dict[str, Any]:
        """The watcher's word may lag a little."""
        is_due = must_be_seen(torch, self.orders["backend"])
        words = self.orders["rankwire"], "status", "--json", str(os.getpid())
        deadline = time.monotonic() + STATUS_SECONDS
        while True:
            answer = subprocess.run(words, capture_output=True, text=True, errors="replace")
            seen = json.loads(answer.stdout)["ranks"][0] if answer.returncode == 0 else {}
            self.note(status=seen, status_error=answer.stderr, must_be_seen=is_due)
            is_counted = (seen.get("collectives") or 0) >= ROUNDS
            if (is_counted and (seen["recorder"] or not is_due)) or time.monotonic() >= deadline:
                return seen
            time.sleep(0.2)

    def load_batch(self) -> None:
        """Where rank 1 stays, while rank 0 waits for it."""
        self.note(is_hanging=True)
        self.wait_for_all("done")

    def wait_in_vain(self, torch: Any, device: Any) -> None:
        """Only a recorder shows a wait for a GPU, which is in no call of torch.distributed."""
        seen = self.ask_status(torch)
        if not seen or seen["watched" if device.type == "cpu" else "recorder"]:
            self.note(is_hanging=True)
            self.has_right_sum(torch, device)

    def work(self) -> None:
        self.note(step="importing PyTorch", is_preloaded="torch" in sys.modules)
        # Before OpenMP or NCCL can move this thread. init() binds it only later.
        self.note(cpus=None if self.orders["calls_init"] else sorted(os.sched_getaffinity(0)))
        import torch.distributed

        self.note(step="starting its process group")
        device = self.join(torch)
        self.describe(torch, device)
        self.note(step="in the all-reduce")
        self.note(is_right=sum(self.has_right_sum(torch, device) for _ in range(ROUNDS)) == ROUNDS)
        if self.orders["hangs"] and self.rank == 0:
            self.wait_in_vain(torch, device)
        elif self.orders["hangs"]:
            self.load_batch()
        elif self.orders["asks_status"] and self.rank == 0:
            self.ask_status(torch)
        self.wait_for_all("done")
        self.note(step="ending")
        torch.distributed.destroy_process_group()


def main(folder: str) -> None:
    worker = Worker(Path(folder))
    signal.alarm(worker.orders["lifetime"])  # torchrun's workers would outlive a killed torchrun.
    try:
        worker.work()
    except Exception as error:
        worker.note(error=f"{type(error).__name__}: {error}", failed_at=time.time())
        raise
