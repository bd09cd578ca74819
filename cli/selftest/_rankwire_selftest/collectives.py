"""Runs a real all-reduce with each way of starting, and holds the ranks to the plan."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .checks import (
    FAILED,
    PASSED,
    UNCHECKED,
    UNFINISHED,
    Finding,
    Stopped,
    counted,
    perform,
    quote,
    record,
)
from .identity import Identity, from_rankwire
from .jobs import Job, Starter
from .survey import Survey
from .wiring import cpu_set
from .worker import ROUNDS

FEW_RANKS = 2  # A backend's start grows with the ranks, so only the first job has them all.


def misplacement(found: dict[str, Any], planned: dict[str, Any]) -> str | None:
    """How a rank differs from its plan, or None."""
    ours, theirs = from_rankwire(planned), Identity(**found.get("identity", {}))
    if (planned["uuid"] or "").startswith("MIG-"):  # PyTorch may tell the card's.
        ours = replace(ours, uuid=None)
    if found["device"] != planned["device"]:
        return f"ran on {found['device']}, not {planned['device']}"
    if not ours.may_be(theirs):
        return f"ran on {theirs}, not {ours}"
    if planned["backend"] not in found["backend"]:
        return f"used {found['backend']}, not {planned['backend']}"
    if planned["bound"] and found["cpus"] and set(found["cpus"]) != cpu_set(planned["bound"]):
        return f"may use CPUs {','.join(map(str, found['cpus']))}, not {planned['bound']}"
    return None


def judge(job: Job, plan: Sequence[dict[str, Any]]) -> Finding:
    """For a job that has ended well."""
    for n, planned in enumerate(plan):
        if wrong := misplacement(job.ranks[n], planned):
            return Finding(FAILED, f"rank {n} {wrong}", job.ended.output)
    where = f"{counted(len(plan), 'rank')} on {plan[0]['device'].split(':')[0]}"
    bound = ", bound as planned" if plan[0]["bound"] and job.ranks[0]["cpus"] else ""
    return Finding(PASSED, f"the right sum with {plan[0]['backend']}, {where}{bound}")


def judge_status(rank: dict[str, Any]) -> Finding:
    """This much of watching can be checked with a single device."""
    seen, backend = rank["status"], rank["backend"]
    if not seen:
        return Finding(FAILED, "it did not find the job", quote(rank["status_error"]))
    if not seen["watched"]:
        result = FAILED if rank["must_be_seen"] else UNCHECKED
        return Finding(result, f"the rank is not watched: {seen['unwatched']}")
    if not seen["recorder"] and rank["must_be_seen"]:
        return Finding(FAILED, f"rankwire cannot read {backend}'s flight recorder, which is on")
    if not seen["recorder"]:
        return Finding(UNCHECKED, f"{backend}'s flight recorder is off, or not one to be read")
    count = counted(seen["collectives"] or 0, "collective")
    if (seen["collectives"] or 0) < ROUNDS:
        return Finding(FAILED, f"it saw {count} with {backend}, but the rank made {ROUNDS}")
    return Finding(PASSED, f"it saw {count} in the flight recorder of {backend}")


class Ways:
    def __init__(self, survey: Survey) -> None:
        self.runner, self.starter = survey.runner, Starter(survey)
        self.few = min(FEW_RANKS, self.starter.most_ranks)
        self.first: Job | None = None
        self.is_hopeless = False

    def blame(self, job: Job, size: int) -> Stopped:
        """The same job under torchrun alone tells whose fault it is."""
        try:
            control = self.starter.start(self.starter.with_torchrun(size), size, is_control=True)
        except Stopped:
            result = UNFINISHED if job.ended.status is None else FAILED
            detail = "No time was left to try torchrun alone; give a longer --timeout"
            return Stopped(result, f"{job.fault}. {detail}", job.ended.output)
        self.is_hopeless = control.fault is not None
        whose = (
            "It fails under torchrun alone too, so ask 'rankwire doctor' about the machine"
            if self.is_hopeless
            else "It works under torchrun alone, so the fault is rankwire's"
        )
        return Stopped(FAILED, f"{job.fault}. {whose}", job.ended.output)

    def start(self, launcher: Sequence[str], size: int, **wishes: bool) -> Job:
        if self.is_hopeless:
            raise Stopped(UNFINISHED, "no job works here, even under torchrun alone")
        job = self.starter.start(launcher, size, **wishes)
        if job.fault:
            raise self.blame(job, size)
        return job

    def judge(self, job: Job, *options: str) -> Finding:
        words = "plan", "--nnodes=1", f"--nproc-per-node={len(job.ranks)}", *self.starter.options
        return judge(job, self.runner.json([*words, *options])["ranks"])

    def run(self) -> Finding:
        size = self.starter.most_ranks
        self.first = self.start(self.starter.with_run(size, []), size, asks_status=True)
        return self.judge(self.first)

    def status(self) -> Finding:
        if not self.first:
            return Finding(UNFINISHED, "there was no job to ask")
        return judge_status(self.first.ranks[0])

    def run_masked(self) -> Finding:
        options = "--mask", "--bind=cores"
        return self.judge(self.start(self.starter.with_run(self.few, options), self.few), *options)

    def run_preloaded(self) -> Finding:
        job = self.start(self.starter.with_run(self.few, ["--preload"]), self.few)
        finding = self.judge(job)
        if finding.result == PASSED and not all(rank["is_preloaded"] for rank in job.ranks):
            return Finding(UNCHECKED, "the ranks started the ordinary way", job.ended.output)
        return finding

    def exec(self) -> Finding:
        return self.judge(self.start(self.starter.with_exec(self.few), self.few))

    def init(self) -> Finding:
        package = importlib.util.find_spec("rankwire")
        if not package or not package.origin:  # Any folder of that name counts as a package.
            return Finding(UNCHECKED, "this Python has no rankwire package, which the wheel holds")
        launcher = self.starter.with_torchrun(self.few)
        return self.judge(self.start(launcher, self.few, calls_init=True))


def check_collectives(survey: Survey) -> None:
    ways = Ways(survey)
    perform("collectives", "run", ways.run)
    perform("collectives", "status", ways.status)
    perform("collectives", "run --preload", ways.run_preloaded)
    perform("collectives", "exec, under torchrun", ways.exec)
    perform("collectives", "init(), under torchrun", ways.init)
    perform("collectives", "run --mask --bind=cores", ways.run_masked)
    if ways.starter.most_ranks == 1:
        detail = f"{ways.starter.backend} can have only one rank here"
        record("collectives", "between devices", Finding(UNCHECKED, detail))
    detail = "selftest stays on this host; 'rankwire doctor --collective' takes several"
    record("collectives", "between hosts", Finding(UNCHECKED, detail))
