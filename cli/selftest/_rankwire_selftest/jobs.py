"""Starts worker.py in one way or another, and collects what its ranks noted."""

from __future__ import annotations

import json
import math
import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .checks import UNFINISHED, Stopped
from .runner import ENTRY, STOP_SECONDS, Ended
from .survey import Survey

SHORTEST_LIMIT = 45  # seconds; a job that has not had so many may only be slow
WISHES = "is_control", "calls_init", "asks_status", "hangs"  # of worker.py


@dataclass(frozen=True)
class Job:
    ended: Ended
    ranks: list[dict[str, Any]]

    @property
    def fault(self) -> str | None:
        """Why it did not do its all-reduces and end well, or None."""
        raised = [(rank["failed_at"], n) for n, rank in enumerate(self.ranks) if "error" in rank]
        if raised:
            n = min(raised)[1]
            rank = self.ranks[n]
            return f"rank {n}, {rank['step']}, raised {rank['error'].strip().splitlines()[0]}"
        if any(rank.get("is_right") is False for rank in self.ranks):
            return "the all-reduce gave a wrong sum"
        if self.ended.status == 0 and all(rank.get("is_right") for rank in self.ranks):
            return None
        steps = (f"rank {n} {rank.get('step', 'not started')}" for n, rank in enumerate(self.ranks))
        return f"the job {self.ended.how}, with {', '.join(steps)}"


def lines_of(file: Path) -> list[dict[str, Any]]:
    """Of JSON. A process that was killed may have left half of its last."""
    lines = file.read_text(encoding="utf-8").split("\n")[:-1] if file.exists() else []
    return [json.loads(line) for line in lines]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Starter:
    """Jobs run on the devices if both rankwire and PyTorch find some, and else on the CPU."""

    def __init__(self, survey: Survey, on_cpu: bool = False) -> None:
        if survey.pytorch.problem:
            detail = f"PyTorch cannot be used: {survey.pytorch.problem}"
            raise Stopped(UNFINISHED, f"{detail}. Set PYTHON_EXEC to a Python that has it")
        self.runner = survey.runner
        count = 0 if on_cpu else min(len(survey.plan.devices), len(survey.pytorch.devices))
        first = survey.plan.ranks[0] if count else {"device": "cpu", "backend": "gloo"}
        self.device_type, self.backend = first["device"].split(":")[0], first["backend"]
        # NCCL takes one rank for each GPU, and only one of a host's MIG instances.
        self.most_ranks = 2 if not count else 1 if survey.has_mig else count
        # Where rankwire's own choice will do, that is what gets tested.
        is_default = survey.default.ranks and survey.default.ranks[0]["device"] == first["device"]
        is_default = is_default and (not count or survey.plan is survey.default)
        self.options = [] if is_default else survey.options if count else ["--accelerator=cpu"]

    def with_run(self, size: int, options: Sequence[str]) -> list[str]:
        ours = f"--nproc-per-node={size}", f"--shutdown-timeout={STOP_SECONDS - 1}"
        return [self.runner.rankwire, "run", "--standalone", *ours, *self.options, *options, "--"]

    def with_torchrun(self, size: int) -> list[str]:
        """--standalone would need the host's name to resolve."""
        place = "--master-addr=127.0.0.1", f"--master-port={free_port()}"
        return [sys.executable, ENTRY, "torchrun", f"--nproc-per-node={size}", *place]

    def with_exec(self, size: int) -> list[str]:
        ours = self.runner.rankwire, "exec", *self.options, sys.executable
        return [*self.with_torchrun(size), "--no-python", *ours]

    def start(self, launcher: Sequence[str], size: int, **wishes: bool) -> Job:
        folder, limit = self.runner.new_folder(), max(SHORTEST_LIMIT, self.runner.seconds / 2)
        orders = {**dict.fromkeys(WISHES, False), **wishes}
        facts = {"device_type": self.device_type, "backend": self.backend}
        lifetime = math.ceil(min(limit, max(self.runner.seconds_left, 0))) + STOP_SECONDS
        everything = {**orders, **facts, "rankwire": self.runner.rankwire, "lifetime": lifetime}
        (folder / "orders").write_text(json.dumps(everything))
        # init() has no command line, and the launchers leave their logs in TMPDIR.
        variables = {"TMPDIR": str(folder)}
        if self.options and orders["calls_init"]:
            variables["RANKWIRE_ACCELERATOR"] = self.options[0].partition("=")[2]
        ended = self.runner.run([*launcher, ENTRY, "worker", str(folder)], variables, limit)
        notes = (lines_of(folder / f"rank{n}") for n in range(size))
        return Job(ended, [{k: v for note in each for k, v in note.items()} for each in notes])
