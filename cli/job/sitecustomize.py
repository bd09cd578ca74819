"""Notes a rank's uncaught exception for rankwire's verdict. Standard error is left alone.

rankwire puts this file on PYTHONPATH, and Python runs it before the script. It removes its own
traces, and then runs the sitecustomize that it hid, if there is one. It must parse in Python 3.6,
and import nothing at the start that Python has not loaded or built in.
"""

import atexit
import os
import sys
import time

FOLDER = os.path.dirname(__file__)
RECORD = os.path.join(FOLDER, os.environ.get("RANK", ""))
RANK_PID = os.getpid()
LONGEST_PART = 4000

print_exception = sys.excepthook


def shorten(part: str) -> str:
    return part if len(part) <= LONGEST_PART else part[:LONGEST_PART] + " [cut]\n"


def record() -> None:
    """Writes the time and the traceback, if Python is ending this rank for an exception."""
    try:
        if os.getpid() != RANK_PID or not hasattr(sys, "last_value") or os.path.exists(RECORD):
            return
        microseconds = int(time.monotonic() * 1e6)
        import traceback

        parts = traceback.format_exception(sys.last_type, sys.last_value, sys.last_traceback)
        with open(RECORD, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{microseconds}\n" + "".join(map(shorten, parts)))
    except Exception:  # A full disk, say. That costs the quote, and must cost nothing else.
        pass


def excepthook(kind: "type[BaseException]", error: BaseException, frames: object) -> None:
    try:
        if getattr(sys, "last_value", None) is error:  # Else the script called us, and goes on.
            record()
    finally:
        print_exception(kind, error, frames)  # type: ignore[arg-type]


def restore_path() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    sys.path_importer_cache.pop(FOLDER, None)
    entries = os.environ.pop("PYTHONPATH", FOLDER).split(":")
    if entries != [FOLDER]:
        os.environ["PYTHONPATH"] = ":".join(entry for entry in entries if entry != FOLDER)


restore_path()
# Libraries compare these two, to learn whether the user has a hook.
sys.excepthook = sys.__excepthook__ = excepthook
atexit.register(record)  # Later, but it also sees what a hook that replaced ours has printed.

# Where there is no other, Python expects the ImportError, and passes over it.
del sys.modules["sitecustomize"]
__import__("sitecustomize")
