"""What watches a rank from inside does it no harm."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from lab import eventually

PACKAGE = Path(__file__).parents[3] / "python" / "rankwire"

# The stack is deep, so that its frames are unmapped once the call that kept the GIL has returned.
GOES_ON_WHILE_IT_IS_READ = """
import ctypes, os, socket, sys
library = ctypes.PyDLL(sys.argv[1])
listener = socket.socket(socket.AF_UNIX)
listener.bind("rank")
listener.listen()
state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))()
dump = ctypes.cast(ctypes.pythonapi._Py_DumpTraceback, ctypes.c_void_p)
assert library.rw_no_gil_start(listener.fileno(), dump, ctypes.c_void_p(state)) == 0
library.rw_no_gil_update(b"{}", None, 0)

def descend(depth):
    return descend(depth - 1) if depth else ctypes.PyDLL(None).getchar()

descend(900)
print("went on", flush=True)
library.rw_no_gil_stop()
try:
    os.wait()
except ChildProcessError:
    print("no child")
"""


def test_a_rank_may_go_on_while_its_stack_is_read(rankwire, tmp_path):
    library = next(Path(rankwire).parent.glob("**/rankwire-no-gil.so"))
    command = sys.executable, "-c", GOES_ON_WHILE_IT_IS_READ, library
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen(command, cwd=tmp_path, **pipes) as rank,
        socket.socket(socket.AF_UNIX) as asker,
    ):
        asker.settimeout(60)
        eventually(lambda: asker.connect_ex(str(tmp_path / "rank")) == 0, "the rank's socket")
        # Unread, the stack's many small writes fill the socket, and its reader stops halfway.
        eventually(lambda: b"descend" in asker.recv(200, socket.MSG_PEEK), "the stack")
        rank.stdin.close()
        assert rank.stdout.readline() == b"went on\n"
        answer = asker.makefile("rb").read()
        assert (rank.wait(), rank.stdout.read()) == (0, b"no child\n")
    assert answer.startswith(b"Holds the GIL\n")
    assert answer.endswith(b"\n{}\n")


IS_LOOKED_AT_WITHOUT_A_COLLECTOR = """
import gc, sys, threading, weakref
sys.path.insert(0, sys.argv[1])
from _watch import frames
gc.disable()

def step():
    tensor = set()
    looks = frames.may_be_waiting, frames.format_stack, frames.call_of, frames.stand_in_for
    for look in (*looks, lambda _: frames.any_thread_waits()):
        watcher = threading.Thread(target=look, args=[threading.get_ident()])
        watcher.start()
        watcher.join()
    return weakref.ref(tensor)

print(step()())
"""


def test_a_look_at_the_stack_keeps_nothing_alive(tmp_path):
    (tmp_path / "_watch").symlink_to(PACKAGE / "_watch")
    command = sys.executable, "-B", "-c", IS_LOOKED_AT_WITHOUT_A_COLLECTOR, tmp_path
    assert subprocess.check_output(command, text=True, stderr=subprocess.STDOUT) == "None\n"


CALLS_THROUGH_A_WRAPPER = """
import os, sys, threading, time, types
sys.path.insert(0, sys.argv[1])
from _watch import frames

def timed(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

work = types.SimpleNamespace(wait=time.sleep, compute=time.sleep)
thread = threading.Thread(target=eval(f"lambda: timed(work.{sys.argv[2]})(600)"))
thread.start()
while next(frames.stack_of(thread.ident)).f_code.co_name != "wrapper":
    time.sleep(0.01)
print(frames.may_be_waiting(thread.ident), frames.any_thread_waits(), flush=True)
os._exit(0)
"""


@pytest.mark.parametrize(("call", "seen"), [("wait", "True True\n"), ("compute", "False False\n")])
def test_a_wait_is_seen_through_a_wrapper_such_as_deepspeeds(tmp_path, call, seen):
    (tmp_path / "_watch").symlink_to(PACKAGE / "_watch")
    command = sys.executable, "-B", "-c", CALLS_THROUGH_A_WRAPPER, tmp_path, call
    assert subprocess.check_output(command, text=True, timeout=60) == seen


DUMPS_ITS_COMMUNICATORS = """
#include <string>
#include <unordered_map>
struct ncclComm;
int ncclCommDump(ncclComm *, std::unordered_map<std::string, std::string> &) { return 0; }
"""

READS_THE_RECORDERS = """
import sys, types
sys.path.insert(0, sys.argv[1])
from _watch.recorder import Recorder
sys.modules["torch._C"] = types.SimpleNamespace(__file__=sys.argv[2])
sys.modules["torch._C._distributed_c10d"] = types.SimpleNamespace(
    _dump_fr_trace_json=lambda *_: print("gloo") or b"{}",
    _dump_nccl_trace_json=lambda *_: print("nccl") or b"{}",
)
for backend in ("gloo", "nccl"):
    Recorder(backend).has_moved()
"""


@pytest.mark.parametrize(
    ("source", "read"),
    [("", {"gloo", "nccl"}), (DUMPS_ITS_COMMUNICATORS, {"gloo"})],
    ids=["nccl", "rccl"],
)
def test_a_recorder_that_would_dump_communicators_is_not_read(tmp_path, source, read):
    library = tmp_path / "library.so"
    compiler = "c++", "-shared", "-fPIC", "-xc++", "-", "-o", library
    subprocess.run(compiler, input=source, text=True, check=True)
    (tmp_path / "_watch").symlink_to(PACKAGE / "_watch")
    command = sys.executable, "-B", "-c", READS_THE_RECORDERS, tmp_path, library
    assert set(subprocess.check_output(command, text=True).split()) == read


READS_THE_REAL_ONES = """
import json, torch
from rankwire._watch.recorder import Recorder, recorders_for
for backend in recorders_for("cpu:gloo,cuda:nccl"):
    recorder = Recorder(backend)
    recorder.has_moved()
    if "pg_status" in json.loads(recorder.entries()):
        print(backend)
"""


@pytest.mark.slow
@pytest.mark.releases
def test_the_recorders_that_this_pytorch_has_are_read(host, python, package, torch_release):
    since = {"gloo": (2, 8), "nccl": (2, 4), "nccl2": (2, 16)}
    read = host.start(python, "-c", READS_THE_REAL_ONES, env=package).exits(0).stdout.split()
    assert read == [backend for backend in since if torch_release >= since[backend]]


# A child of multiprocessing ends without a word, here just after a report that it waits.
TRAINS_IN_A_CHILD = """
import multiprocessing, os, time, torch, torch.distributed as dist

def train():
    dist.init_process_group("gloo")
    if dist.get_rank() == 0:
        dist.all_reduce(torch.zeros(1), async_op=True)
    time.sleep(0.9)

child = multiprocessing.get_context("fork").Process(target=train)
child.start()
child.join()
print("trained", flush=True)
while not os.path.exists("end"):
    time.sleep(0.05)
"""


@pytest.mark.slow
def test_a_wait_ends_with_the_process_that_waited(run, host, rankwire):
    (host.folder / "script.py").write_text(TRAINS_IN_A_CHILD)
    launcher = run(host, "--nproc-per-node 2", "script.py").prints("trained", times=2)
    status = json.loads(host.start(rankwire, "status", "--json").exits(0).stdout)
    assert [rank["waiting_seconds"] for rank in status["ranks"]] == [None, None]
    (host.folder / "end").touch()
    launcher.exits(0)


IS_ASKED_OFTEN = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
from _rankwire_watch.recorder import Recorder
recorder = Recorder("gloo")
for count in (1, 2):
    dist.all_reduce(torch.zeros(1))
    while recorder.has_moved() or recorder.is_pending:
        pass
    entries = recorder.entries()
    assert entries.count(b"all_reduce") == count
    assert not recorder.has_moved() and recorder.entries() is entries
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_entries_are_read_once_while_they_stay_the_same(run, host):
    (host.folder / "script.py").write_text(IS_ASKED_OFTEN)
    run(host, "", "script.py").exits(0)


SENDS_IN_COMPILED_CODE = """
import torch, torch.distributed as dist
from torch._dynamo.utils import counters
dist.init_process_group("gloo")
rank = dist.get_rank()

@torch.compile(backend="eager")
def step(x):
    x = x * 2
    work = dist.irecv(x, 0) if rank else dist.isend(x, 1)
    work.wait()
    return x + 1

for _ in range(20):
    step(torch.ones(4))
if rank == 0:
    print("compiled", counters["frames"]["total"])
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_torch_compile_has_no_more_to_do(run, host):
    (host.folder / "script.py").write_text(SENDS_IN_COMPILED_CODE)
    watched, unwatched = (
        run(host, f"--nproc-per-node 2 --quiet {flag}", "script.py").exits(0)
        for flag in ("", "--no-watch")
    )
    assert "compiled" in watched.stdout
    assert (watched.stdout, watched.stderr) == (unwatched.stdout, unwatched.stderr)
