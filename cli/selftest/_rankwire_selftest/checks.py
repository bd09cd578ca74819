"""What a check finds, and how that is told to selftest.c: as one line of JSON each."""

from __future__ import annotations

import json
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass

PASSED, FAILED = "passed", "failed"
UNCHECKED = "unchecked"  # This machine gives no way to check it.
UNFINISHED = "unfinished"  # It would, with more time or with a PyTorch that works.

QUOTED_LINES = 60


@dataclass(frozen=True)
class Finding:
    result: str
    detail: str
    output: str | None = None  # of the program concerned, for whoever reads the report


class Stopped(Exception):
    """Ends a check early, with what there is to say."""

    def __init__(self, result: str, detail: str, output: str | None = None) -> None:
        self.finding = Finding(result, detail, output)


def quote(output: str) -> str | None:
    """Its first and last lines. None is cut, since half a secret would not be recognised."""
    lines, half = output.strip().splitlines(), QUOTED_LINES // 2
    if len(lines) > QUOTED_LINES:
        lines[half:-half] = ["..."]
    return "\n".join(lines) or None


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' if count > 1 else ''}"


def tell(**message: object) -> None:
    """On a line of its own, whatever a site's hooks have printed. Jansson takes neither a NUL
    nor the lone surrogates that stand for bytes that are no UTF-8."""
    text = json.dumps(message, ensure_ascii=False).encode(errors="replace")
    sys.stdout.buffer.write(b"\n" + re.sub(rb"(?<=\\u)0000", b"fffd", text) + b"\n")
    sys.stdout.flush()


def attempt(check: Callable[[], Finding]) -> tuple[Finding, float]:
    """Also gives its seconds. Whatever becomes of one check, the next still runs."""
    start = time.monotonic()
    try:
        finding = check()
    except Stopped as stopped:
        finding = stopped.finding
    except Exception as error:
        detail = f"selftest itself met {type(error).__name__}: {error}"
        finding = Finding(UNFINISHED, detail, quote(traceback.format_exc()))
    return finding, time.monotonic() - start


def record(part: str, subject: str, finding: Finding, seconds: float = 0) -> None:
    tell(check={"part": part, "subject": subject, **asdict(finding), "seconds": round(seconds, 2)})


def perform(part: str, subject: str, check: Callable[[], Finding]) -> None:
    record(part, subject, *attempt(check))
