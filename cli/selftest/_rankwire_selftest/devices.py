"""Holds rankwire's devices to the runtimes': as they are, and under each form of mask."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from . import masks
from .checks import FAILED, UNCHECKED, UNFINISHED, Finding, Stopped, attempt, perform, quote, record
from .identity import compare, from_rankwire
from .runner import OUT_OF_TIME
from .survey import MASKS, Answer, Plan, Survey, ask, plan

MOST_AT_ONCE = 8
SHARE_OF_TIME = 1 / 3  # A driver may take seconds to start, and the jobs must have their turn.
NO_MIG = "what CUDA shows of MIG instances depends on the driver, so only --mask's own are tried"
UNLIKE = "The GPUs are unlike, so set CUDA_DEVICE_ORDER=PCI_BUS_ID, here and for your jobs"


def judge(ours: Plan, answer: Answer) -> Finding:
    if answer.problem:
        return Finding(UNFINISHED, answer.problem, answer.remark)
    finding = compare(ours.devices, answer.devices, answer.runtime)
    if finding.result != FAILED:
        return finding
    if "set CUDA_DEVICE_ORDER" in ours.remark:
        finding = replace(finding, detail=f"{finding.detail}. {UNLIKE}")
    remarks = finding.output, ours.remark, answer.remark
    return replace(finding, output=quote("\n".join(filter(None, remarks))))


def judge_as_inherited(survey: Survey, answer: Answer) -> Finding:
    if not survey.default.ranks and not survey.vendor:
        return Finding(UNFINISHED, "rankwire refuses to plan here", quote(survey.default.remark))
    if survey.has_mig and not answer.problem:
        return Finding(UNCHECKED, NO_MIG)
    return judge(survey.plan, answer)


def judge_pytorch(survey: Survey) -> Finding:
    """A PyTorch that cannot use the devices says nothing of what rankwire found."""
    pytorch = survey.pytorch
    if pytorch.problem or pytorch.devices or not survey.vendor:
        return judge_as_inherited(survey, pytorch)
    if pytorch.vendor != survey.vendor:
        why = f"PyTorch {pytorch.version} was not built for these devices"
    elif survey.cuda.devices or survey.cuda.problem or pytorch.remark:
        why = f"PyTorch {pytorch.version} cannot use these devices"
    else:
        return judge(survey.plan, pytorch)
    return Finding(UNFINISHED, f"{why}, so jobs are tried on the CPU", quote(pytorch.remark or ""))


def check_devices(survey: Survey) -> None:
    if survey.vendor == "nvidia":
        perform("devices", "CUDA", partial(judge_as_inherited, survey, survey.cuda))
    perform("devices", "PyTorch", partial(judge_pytorch, survey))


def names_of(survey: Survey, rank: dict[str, Any]) -> masks.Names:
    """For a rank of a plan with --mask."""
    keys = "vendor", "pci", "uuid", "partition"
    devices = survey.topology["devices"]
    number = next(each["index"] for each in devices if all(each[k] == rank[k] for k in keys))
    own = {name: rank["env"][name] for name in MASKS[rank["vendor"]] if name in rank["env"]}
    return masks.Names(str(number), rank["uuid"], own)


def shown(variables: Mapping[str, str | None]) -> str:
    given = ((name, value) for name, value in variables.items() if value is not None)
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in given)


class MaskTrials:
    def __init__(self, survey: Survey, runtime: str) -> None:
        self.survey, self.runner, self.runtime = survey, survey.runner, runtime
        self.deadline = time.monotonic() + SHARE_OF_TIME * self.runner.seconds

    def ask(self, variables: Mapping[str, str | None]) -> Answer:
        left = self.deadline - time.monotonic()
        answer = ask(self.runner, self.runtime, variables, left) if left > 0 else None
        if not answer or (answer.problem and time.monotonic() >= self.deadline):
            raise Stopped(UNFINISHED, OUT_OF_TIME)
        if answer.problem:  # as when PyTorch itself raises at a mask that is not well formed
            raise Stopped(
                UNCHECKED, f"{self.runtime} gave no list: {answer.problem}", answer.remark
            )
        return answer

    def try_own(self, rank: dict[str, Any], own: Mapping[str, str]) -> Finding:
        return compare([from_rankwire(rank)], self.ask(own).devices, self.runtime)

    def try_form(self, variables: Mapping[str, str | None]) -> Finding:
        answer = self.ask(variables)
        return judge(plan(self.runner, self.survey.options, variables), answer)

    def each(self, vendor: str) -> Iterator[tuple[str, Callable[[], Finding]]]:
        ranks = self.runner.json(["plan", "--nnodes=1", "--mask", *self.survey.options])["ranks"]
        names = [names_of(self.survey, rank) for rank in ranks]
        for n in sorted({0, len(ranks) - 1}):
            yield f"--mask, rank {n}", partial(self.try_own, ranks[n], names[n].own)
        if self.survey.has_mig:
            yield "other forms", partial(Finding, UNCHECKED, NO_MIG)
            return
        is_masked = any(name in os.environ for name in MASKS[vendor])
        for variables in masks.to_try(vendor, names, is_masked):
            yield shown(variables), partial(self.try_form, variables)
        if len(ranks) == 1:
            yield "masks that reorder", partial(Finding, UNCHECKED, "there is only one device")


def check_masks(survey: Survey) -> None:
    answers = (each for each in (survey.cuda, survey.pytorch) if each.vendor == survey.vendor)
    runtime = next((answer.runtime for answer in answers if answer.devices), None)
    if not survey.vendor:
        raise Stopped(UNCHECKED, "there is no device to mask")
    if not runtime or not survey.plan.devices:
        raise Stopped(UNFINISHED, "rankwire and a runtime must both find a device first")
    trials = dict(MaskTrials(survey, runtime).each(survey.vendor))
    with ThreadPoolExecutor(min(MOST_AT_ONCE, len(os.sched_getaffinity(0)))) as pool:
        running = {subject: pool.submit(attempt, trial) for subject, trial in trials.items()}
        for subject, outcome in running.items():
            record("masks", subject, *outcome.result())
