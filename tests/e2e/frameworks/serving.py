"""What the tests of the real engines share."""

import contextlib
import os
import re
import signal
import sys
from pathlib import Path

from lab import eventually
from package.common import ended

from .common import EXAMPLES

# Several, so that each replica of a data-parallel server gets some.
PROMPTS = "The capital of France is", "One, two, three,", "She opened the door and", "In 1969, a"
LOADING_TIMEOUT = 900


def scripted_engines(parent):
    """A folder in which scripted_engine.py has each engine's name."""
    folder, script = parent / "engines", Path(__file__).with_name("scripted_engine.py")
    folder.mkdir()
    for name in ("vllm", "sglang"):
        (folder / name).write_text(f"#!{sys.executable}\n{script.read_text()}")
        (folder / name).chmod(0o755)
    return folder


def separate_hosts(lab):
    """An engine takes workers that share /dev/shm for neighbours, and passes the network by."""
    alpha, bravo = hosts = lab.cluster(2)
    bravo.resolve("alpha", "10.20.0.1")
    for host in hosts:
        host.start("mount", "-t", "tmpfs", "none", "/dev/shm").exits(0)
    return alpha, bravo


def wait_for(process, text, times=1):
    """As Process.prints, for as long as an engine takes to load."""

    def is_decided():
        return not process.running or (process.stdout + process.stderr).count(text) >= times

    eventually(is_decided, process.describe, LOADING_TIMEOUT, pause=0.5)
    return process.prints(text, times)


def complete(host, server):
    client = host.start(sys.executable, EXAMPLES / "complete.py", server, *PROMPTS)
    answers = ended(client).exits(0).stdout.splitlines()
    assert len(set(answers)) == len(PROMPTS)
    return answers


def titles(host):
    found = {}
    for pid in host.processes():
        with contextlib.suppress(OSError):
            found[pid] = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[0]
    return found


def kill(host, title):
    """Kills the process of that host whose title begins so. Returns the words of a verdict."""
    ((pid, whole),) = [entry for entry in titles(host).items() if entry[1].startswith(title)]
    os.kill(pid, signal.SIGKILL)
    return f"its process {whole} (pid {pid}) "


def verdict(launcher):
    """The last thing that it says."""
    return re.split(r"(?m)^(?=rankwire: )", launcher.stderr)[-1]
