"""A running job of real PyTorch is followed, and the rank that holds it up is named.

Importing PyTorch is most of the cost, so the first job is led through many situations.
"""

import json
import os
import signal
import sys

import pytest
from lab import AS_USER, eventually

from .common import REFUSED, WORKERS, all_exit, shell

OBEY = WORKERS / "obey.py"
WATCHED = "--nproc-per-node 2 --stall-notice 2 --events events"


class Job:
    """A job of obey.py, as one of its hosts sees it."""

    def __init__(self, rankwire, host, launcher):
        self.rankwire, self.host, self.launcher = rankwire, host, launcher
        self.folder, self.taken = host.folder, 0

    def order(self, rank, python):
        (self.folder / "order").write_text(python)
        (self.folder / "order").rename(self.folder / f"order.{rank}")

    def pid(self, rank):
        return int((self.folder / f"pid.{rank}").read_text())

    def events(self):
        lines = (self.folder / "events").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def trains(self, ranks=2):
        self.launcher.prints("training", times=ranks)
        eventually(lambda: all(rank["rate"] for rank in self.status()["ranks"]), "collectives")
        self.taken = len(self.events())
        return self

    def next_event(self, name):
        def take():
            for event in self.events()[self.taken :]:
                self.taken += 1
                if event["event"] == name:
                    return event
            assert self.launcher.running, self.launcher.describe()
            return None

        return eventually(take, lambda: f"a {name} event:\n{self.launcher.describe()}")

    def names(self, culprits, kind="absent"):
        stall = self.next_event("stall")
        assert (stall["kind"], stall["culprits"]) == (kind, culprits), self.launcher.describe()
        return stall

    def status_text(self, *flags):
        return self.host.start(self.rankwire, "status", *flags).exits(0).stdout

    def status(self, *flags):
        return json.loads(self.status_text("--json", *flags))

    def finish(self):
        (self.folder / "end").touch()
        self.launcher.exits(0).prints("trained")


@pytest.fixture
def start(run, host, rankwire):
    def start(flags=WATCHED, **options):
        return Job(rankwire, host, run(host, flags, OBEY, **options))

    return start


def sleeps(job):
    job.order(1, "sleep_until('woken')")
    stall = job.names([1])
    assert (stall["waiting"], stall["hosts"]) == ([0], ["solo"])
    assert (stall["operation"], stall["certain"]) == ("all_reduce", False)
    job.launcher.prints("sleep_until (obey.py:")
    hang = job.status()["hang"]
    assert (hang["kind"], hang["culprits"]) == ("absent", [1])
    (job.folder / "woken").touch()
    assert job.next_event("resumed")["seconds"] >= 2


def holds_the_gil(job):
    os.mkfifo(job.folder / "fifo")
    job.order(0, "hold_the_gil_until_opened('fifo')")
    job.names([0])
    job.launcher.prints("hold_the_gil_until_opened (obey.py:")
    holder, other = job.status()["ranks"]
    assert (holder["holds_gil"], other["holds_gil"]) == (True, False)
    assert bool(holder["last_collective"]) == other["recorder"]
    (job.folder / "fifo").write_text("")
    job.next_event("resumed")


def is_stopped(job):
    job.order(1, f"os.kill(os.getpid(), {signal.SIGSTOP})")
    job.names([1])
    job.launcher.prints("stopped")
    os.kill(job.pid(1), signal.SIGCONT)
    job.next_event("resumed")


def waits_to_receive(job):
    send = "sleep_until('sent'), dist.send(torch.zeros(1), 0)"
    job.order("all", f"dist.recv(torch.zeros(1), 1) if rank == 0 else ({send})")
    job.names([1])
    (job.folder / "sent").touch()
    job.next_event("resumed")


def waits_in_a_thread(job):
    send = "sleep_until('sent again'), dist.send(torch.zeros(1), 0)"
    job.order(
        "all", f"in_a_thread(lambda: dist.recv(torch.zeros(1), 1) if rank == 0 else ({send}))"
    )
    job.names([1])
    assert job.status("--stacks")["ranks"][1]["stack"][0].startswith("sleep_until ")
    (job.folder / "sent again").touch()
    job.next_event("resumed")


def forks(job):
    fork = "os.waitpid(os.fork() or __import__('sys').exit(3), 0)[1] >> 8"
    job.order(0, f"print('the child exited with', {fork}, flush=True)")
    job.launcher.prints("the child exited with 3")
    job.trains()


@pytest.mark.releases
def test_each_stall_of_a_job_is_told_once_and_the_job_goes_on(start, torch_release):
    job, records = start().trains(), torch_release > (2, 8)
    for rank in job.status()["ranks"]:
        assert (rank["watched"], rank["recorder"], rank["unwatched"]) == (True, records, None)
        assert not records or rank["last_collective"]["operation"] == "all_reduce"
    assert ("all_reduce #" if records else "the flight recorder is off") in job.status_text()
    for situation in (sleeps, holds_the_gil, is_stopped):
        situation(job)
    assert [event["event"] for event in job.events()[-6:]] == ["stall", "resumed"] * 3
    job.finish()


@pytest.mark.releases
def test_the_hang_timeout_ends_the_attempt_and_the_restart_finishes(start):
    job = start(f"{WATCHED} --hang-timeout 4 --max-restarts 1").trains()
    job.order(1, "sleep_until('never')")
    job.names([1])
    job.next_event("restart")
    job.finish()
    assert "past --hang-timeout" in job.launcher.stderr


@pytest.mark.slow
def test_the_hang_timeout_without_restarts_ends_every_host(job, lab, rankwire):
    hosts = lab.cluster(2)
    launchers = job(hosts, "--hang-timeout 10 --stall-notice 0", OBEY)
    launchers[1].prints("training")
    Job(rankwire, hosts[1], launchers[1]).order(1, "sleep_until('never')")
    all_exit(launchers, REFUSED, "rank 1 on bravo", "sleep_until (obey.py:", "--hang-timeout")
    assert all(host.is_left_empty() for host in hosts)


@pytest.mark.slow
@pytest.mark.releases
def test_a_fork_that_exits_leaves_the_watching_whole(start):
    job = start(f"{WATCHED} --stall-notice 6").trains()
    forks(job)
    waits_to_receive(job)
    waits_in_a_thread(job)
    job.finish()


@pytest.mark.slow
@pytest.mark.releases
def test_a_wait_that_only_the_recorder_of_nccl2_shows(start, torch_release):
    """As on a GPU, the call returns at once and the rank waits elsewhere."""
    if torch_release < (2, 16):
        pytest.skip("before PyTorch 2.16 NCCL records by itself, which takes a GPU")
    job = start().trains()
    late = "rank == 1 and sleep_until('woken')"
    reduce = "work = dist.all_reduce(torch.zeros(1), group=group, async_op=True)"
    group = "from like_nccl2 import group"
    job.order("all", f"{group}; {late}; {reduce}; sleep_until('woken'); work.wait()")
    assert job.names([1])["operation"] == "all_reduce"
    (job.folder / "woken").touch()
    job.finish()


@pytest.mark.slow
def test_a_straggler_is_named_with_its_share(start):
    job = start("--nproc-per-node 3 --events events").trains(3)
    job.order(1, "pause = 0.2")
    slow = job.next_event("slow")
    assert slow["culprits"] == [1]
    assert 0.5 < slow["share"] <= 1
    waiting = [rank["waiting_percent"] for rank in job.status()["ranks"]]
    assert waiting[1] < min(waiting[0], waiting[2])
    job.finish()


@pytest.mark.slow
@pytest.mark.parametrize("size", ["0", "3"])
def test_the_users_size_of_the_recorder_holds(start, size):
    job = start(env={"TORCH_FR_BUFFER_SIZE": size}).trains()
    dump = "__import__('json').loads(torch._C._distributed_c10d._dump_fr_trace_json())"
    job.order(0, f"print('entries', len({dump}.get('entries', [])), flush=True)")
    job.launcher.prints(f"entries {size}\n")
    job.order(1, "sleep_until('woken')")
    job.names([1])
    assert ("flight recorder is off" in job.status_text()) == (size == "0")
    (job.folder / "woken").touch()
    job.finish()


@pytest.mark.slow
def test_nothing_is_watched_with_no_watch(run, host, rankwire):
    launcher = run(host, "--nproc-per-node 2 --no-watch", OBEY).prints("training", times=2)
    job = Job(rankwire, host, launcher)
    job.order(0, "print('_rankwire_watch' in __import__('sys').modules)")
    assert "ranks 0-1: --no-watch was given" in job.status_text()
    job.finish()
    assert "False\n" in launcher.stdout


ASK_AS_NOBODY = r"""
import os, re, socket
names = set(re.findall(r"@(rankwire\S*/\d+/\d+)$", open("/proc/net/unix").read(), re.M))
for uid in (0, 65534):
    os.seteuid(uid)
    for name in names:
        with socket.socket(socket.AF_UNIX) as line:
            line.connect("\0" + name)
            print(uid, bool(line.recv(1)))
"""


@pytest.mark.slow
@pytest.mark.skipif(AS_USER, reason="only root can be another user")
def test_a_rank_answers_no_other_user(start, host):
    job = start().trains()
    answers = host.start(sys.executable, "-c", ASK_AS_NOBODY).exits(0).stdout
    assert answers.splitlines() == ["0 True"] * 2 + ["65534 False"] * 2
    job.finish()


LIVES_THROUGH = """
import signal, sys, threading, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(torch.zeros(1))
print(threading.active_count(), signal.pthread_sigmask(signal.SIG_BLOCK, []), sys.gettrace())
print(dist.is_initialized(), torch.cuda.is_initialized(), getattr(sys, "by_the_user", None))
dist.destroy_process_group()
dist.init_process_group("gloo")
dist.barrier()
"""


@pytest.mark.slow
def test_the_script_sees_nothing_of_the_watching(launch, host):
    (host.folder / "sitecustomize.py").write_text("import sys; sys.by_the_user = 1")
    (host.folder / "script.py").write_text(LIVES_THROUGH)
    launcher = launch(host, "", "script.py", env={"PYTHONPATH": str(host.folder)}).exits(0)
    assert launcher.stdout == "1 set() None\nTrue False 1\n"


def test_a_program_without_pytorch_gets_none_and_status_says_so(run, host, rankwire):
    (host.folder / "plain.py").write_text(
        "import os, sys, time\n"
        "print('torch' in sys.modules, len(os.listdir('/proc/self/task')), flush=True)\n"
        "time.sleep(600)"
    )
    launcher = run(host, "", "plain.py").prints("\n", times=2).prints("False 1\n")
    text = Job(rankwire, host, launcher).status_text()
    assert "not shown for rank 0: no process group of PyTorch has been begun" in text


def test_a_stopped_rank_of_another_framework_is_named_by_its_state(run, host, rankwire):
    work = "[ $RANK = 1 ] && kill -STOP $$; exec sleep 600"
    launcher = run(host, "--nproc-per-node 2 --hang-timeout 1", *shell(work))
    launcher.exits(REFUSED, "rank 1", "stopped", "--hang-timeout")


@pytest.mark.parametrize("flag", ["--no-watch", "--no-tuning", ""])
def test_a_hang_timeout_that_can_see_little_says_so(run, host, flag):
    launcher = run(host, f"--hang-timeout 60 {flag}", *shell("true"))
    launcher.exits(0, "--hang-timeout sees", flag or "rankwire.init()")
