"""Runs programs, each under a deadline and all under one."""

from __future__ import annotations

import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from .checks import FAILED, UNFINISHED, Stopped, quote

FOLDER = Path(__file__).parents[1]  # private, and removed by selftest.c
ENTRY = str(FOLDER / "selftest.py")

OUT_OF_TIME = "the time ran out; give a longer --timeout, or choose parts with --only"
STOP_SECONDS = 3
LONGEST_OUTPUT = 1 << 24

# A job's options would change the test, or send it to other hosts. These two describe the machine.
OPTION_PREFIXES = "RANKWIRE_", "PET_"
KEPT = "RANKWIRE_SYSROOT", "RANKWIRE_PROBE_TIMEOUT"

# These name files of the user's own job, which ours would overwrite.
OUTPUT_FILES = (
    *("NCCL_DEBUG_FILE", "NCCL_TOPO_DUMP_FILE", "NCCL_GRAPH_DUMP_FILE"),
    *("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE", "TORCHELASTIC_ERROR_FILE"),
)


def is_inherited(name: str) -> bool:
    return name in KEPT or not (name.startswith(OPTION_PREFIXES) or name in OUTPUT_FILES)


@dataclass(frozen=True)
class Ended:
    status: int | None  # None if it outlasted its own limit
    stdout: str
    stderr: str

    @property
    def output(self) -> str | None:
        return quote(f"{self.stdout}\n{self.stderr}")

    @property
    def how(self) -> str:
        if self.status is None:
            return "did not end in time"
        return f"ended with status {self.status if self.status >= 0 else 128 - self.status}"


def stop(process: subprocess.Popen[bytes]) -> None:
    """A launcher gets time to end its ranks. What is stuck in a driver outlasts even SIGKILL."""
    for send, seconds in (process.terminate, STOP_SECONDS), (process.kill, 0.5):
        send()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(seconds)


def text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return b"".join(file.readlines(LONGEST_OUTPUT)).decode(errors="replace")


class Runner:
    def __init__(self, rankwire: str, seconds: float) -> None:
        self.rankwire, self.seconds = rankwire, seconds
        self.deadline = time.monotonic() + seconds
        self.env = {name: value for name, value in os.environ.items() if is_inherited(name)}
        self.env["PYTHON_EXEC"] = sys.executable

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=FOLDER))

    def run(
        self,
        words: Sequence[str],
        variables: Mapping[str, str | None] = {},
        limit: float = math.inf,
    ) -> Ended:
        """A variable of None is unset. Output goes to files, which no grandchild can hold up."""
        left = self.seconds_left
        if left <= 0:
            raise Stopped(UNFINISHED, OUT_OF_TIME)
        env = {n: value for n, value in {**self.env, **variables}.items() if value is not None}
        with tempfile.TemporaryFile(dir=FOLDER) as out, tempfile.TemporaryFile(dir=FOLDER) as err:
            process = subprocess.Popen(words, env=env, stdout=out, stderr=err)
            try:
                status = process.wait(min(left, limit))
            except subprocess.TimeoutExpired:
                status = None
            finally:
                stop(process)
            ended = Ended(status, text_of(out), text_of(err))
        if status is None and left < limit:
            raise Stopped(UNFINISHED, OUT_OF_TIME, ended.output)
        return ended

    def json(self, words: Sequence[str], variables: Mapping[str, str | None] = {}) -> Any:
        """The answer of one of rankwire's commands, which must have one."""
        ended = self.run([self.rankwire, *words, "--json"], variables)
        if ended.status != 0:
            raise Stopped(FAILED, f"'rankwire {words[0]}' {ended.how}", ended.output)
        return json.loads(ended.stdout)
