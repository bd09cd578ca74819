"""Runs the parts of the test that were asked for."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable
from functools import partial

from .checks import PASSED, Finding, attempt, record, tell
from .collectives import check_collectives
from .devices import check_devices, check_masks
from .hang import check_hang
from .runner import Runner
from .survey import Survey
from .topology import check_topology

# selftest.c has the same names. Those that take no job come first, in case time runs out.
PARTS = {
    "devices": check_devices,
    "masks": check_masks,
    "topology": check_topology,
    "collectives": check_collectives,
    "hang": check_hang,
}


def run_part(part: str, checks: Callable[[], None]) -> None:
    """A part records its own checks. It has a finding itself only if it stops early."""

    def to_the_end() -> Finding:
        checks()
        return Finding(PASSED, "")

    finding, seconds = attempt(to_the_end)
    if finding.result != PASSED:
        record(part, "all", finding, seconds)


def run_all(runner: Runner, parts: list[str]) -> None:
    survey = Survey(runner)
    tell(machine=survey.describe(), topology=survey.topology)
    for part in parts:
        run_part(part, partial(PARTS[part], survey))


def main(rankwire: str, seconds: str, names: str) -> None:
    parts = names.split()
    # As an exception, so that a job gets its time to end.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    run_part(parts[0], partial(run_all, Runner(rankwire, float(seconds)), parts))
    tell(finished=True)
