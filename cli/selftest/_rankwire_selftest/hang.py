"""Has rank 1 stay away from an all-reduce, and checks what rankwire makes of that."""

from __future__ import annotations

from functools import partial
from typing import Any

from .checks import FAILED, PASSED, UNCHECKED, UNFINISHED, Finding, attempt, perform, record
from .collectives import judge_status
from .jobs import Job, Starter, lines_of
from .survey import REFUSED, Survey

NOTICE_SECONDS = 1
# The second is for a backend so slow to make its connections that the first ends the job there.
TIMEOUTS = 4, 20
RIGHT = {"kind": "absent", "culprits": [1], "waiting": [0], "operation": "all_reduce"}


def is_reached(job: Job) -> bool:
    return all(rank.get("is_hanging") for rank in job.ranks)


def judge(job: Job, events: list[dict[str, Any]]) -> Finding:
    stalls, output = [event for event in events if event["event"] == "stall"], job.ended.output
    if not is_reached(job) and not job.fault:  # Rank 0 learnt that its wait would not be seen.
        return judge_status(job.ranks[0])
    if not is_reached(job):
        return Finding(UNFINISHED, f"the hang was never reached: {job.fault}", output)
    if not stalls:
        return Finding(FAILED, f"the hang was not noticed, and the job {job.ended.how}", output)
    for key, right in RIGHT.items():
        if stalls[-1][key] != right:
            return Finding(FAILED, f"the verdict has {key} {stalls[-1][key]}, not {right}", output)
    if job.ended.status != REFUSED:
        return Finding(FAILED, f"rank 1 was named, but then the job {job.ended.how}", output)
    stack = ", with the line that it was stuck in," if "load_batch" in job.ended.stderr else ""
    return Finding(PASSED, f"rank 1 was named{stack} and the job was ended")


def provoke(starter: Starter) -> Finding:
    if starter.most_ranks == 1:
        return Finding(UNCHECKED, "a hang takes two devices")
    for seconds in TIMEOUTS:
        events = starter.runner.new_folder() / "events"
        limits = f"--stall-notice={NOTICE_SECONDS}", f"--hang-timeout={seconds}"
        job = starter.start(starter.with_run(2, [*limits, f"--events={events}"]), 2, hangs=True)
        if is_reached(job) or job.ended.status != REFUSED:
            break
    return judge(job, lines_of(events))


def check_hang(survey: Survey) -> None:
    """Where the devices give no way to check it, the CPU does."""
    starter = Starter(survey)
    finding, seconds = attempt(partial(provoke, starter))
    record("hang", starter.backend, finding, seconds)
    if finding.result == UNCHECKED and starter.device_type != "cpu":
        perform("hang", "gloo", partial(provoke, Starter(survey, on_cpu=True)))
