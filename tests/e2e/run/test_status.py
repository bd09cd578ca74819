"""A stall is explained, unasked and when asked. The ranks are real PyTorch wherever that shows."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from lab import AS_USER, eventually

from .common import REFUSED, SHORT_TMPDIR, WORKERS, all_exit, shell, until

LATE = WORKERS / "be_late.py"
WITH_SPY = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


@pytest.fixture
def status(rankwire):
    def ask(host, *words):
        return host.start(rankwire, "status", *words).exits(0).stdout

    return ask


def ranks_of(status, host):
    return json.loads(status(host, "--json"))["ranks"]


@pytest.mark.releases
def test_rank_2_of_4_is_late_for_each_kind_of_wait(job, lab, status, torch_release):
    alpha, bravo = hosts = lab.cluster(2)
    env = WITH_SPY | {"GATES": str(lab.folder)}
    launchers = job(hosts, "--nproc-per-node 2 --stall-notice 3", LATE, env=env)

    def explains(wait, missing):
        for launcher in launchers:
            launcher.prints(f"in {wait} for ")
            notice = launcher.stderr[launcher.stderr.rindex("rankwire: ") :].splitlines()
            assert notice[0].endswith(missing)
            assert any(line.startswith("  rank 2 on bravo (pid ") for line in notice)

    explains("init_process_group", "Missing: rank 2.")
    assert "ranks 0-1, 3 have been in init_process_group" in launchers[0].stderr
    report = json.loads(status(bravo, "--json"))
    assert (report["stall"]["waiting"], report["stall"]["missing"]) == ([0, 1, 3], [2])
    assert [rank["host"] for rank in report["ranks"]] == ["alpha", "alpha", "bravo", "bravo"]
    assert [rank["in_store"] for rank in report["ranks"]] == [True, True, False, True]
    assert report["ranks"][0]["waits_in"] == "init_process_group"

    *_, together, odd = status(alpha, "--stacks").split("\n\n")
    assert together.startswith("ranks 0-1, 3:\n")
    assert "init_process_group (torch/distributed/distributed_c10d.py" in together
    assert odd.startswith("rank 2:\n    dawdle (be_late.py:")
    assert "rank 2 on bravo (pid " in status(alpha)

    (lab.folder / "start").touch()
    explains("new_group (group 1)", "Missing: rank 2.")
    (lab.folder / "group").touch()
    has_barrier = torch_release > (2, 3)
    if has_barrier:
        explains("the store barrier 'epoch'", "Missing: rank 2.")
    (lab.folder / "barrier").touch()
    all_exit(launchers, 0)
    assert launchers[1].stderr.count("The job goes on.") == 2 + has_barrier


def test_a_rank_that_never_connects_is_named_though_nobody_waits_in_the_store(run, lab):
    """As with NCCL, whose ranks wait elsewhere. The store is on the second host, node rank 0."""
    code = (
        "import os, sys, time\n"
        "if os.environ['RANK'] == '1': sys.exit()\n"
        "import torch.distributed as dist\n"
        "store, *_ = next(dist.rendezvous('env://')); time.sleep(600)"
    )
    (lab.folder / "lazy.py").write_text(code)
    flags = "--nnodes 2 --rdzv-backend c10d --rdzv-endpoint 10.20.0.2 --stall-timeout 1"
    launchers = [run(host, flags, "--events=events", "../lazy.py") for host in lab.cluster(2)]
    words = ["rank 0 has been in init_process_group", "rank 1 on bravo", "exited with status 0"]
    all_exit(launchers, REFUSED, *words, "past --stall-timeout")
    failure = json.loads((lab.hosts[0].folder / "events").read_text().splitlines()[-2])
    assert (failure["cause"], failure["host"]) == ("stall", "bravo")
    assert not any(host.processes() for host in lab.hosts)


def test_a_healthy_job_hears_nothing(run, host):
    (host.folder / "fine.py").write_text(
        "import time, torch.distributed as dist\n"
        "dist.init_process_group('gloo'); dist.new_group([0]); time.sleep(2)"
    )
    launcher = run(host, "--stall-notice 1 --stall-timeout 1", "fine.py").exits(0)
    assert launcher.stderr == "rankwire: 1 rank on 1 host, gloo\n"


def test_a_smaller_group_and_a_listening_thread_neither_end_the_job_nor_hide_a_stall(run, host):
    (host.folder / "odd.py").write_text(
        "import os, sys, threading, time\n"
        "if os.environ['RANK'] == '1': sys.exit()\n"
        "import torch.distributed as dist\n"
        "dist.init_process_group('gloo', rank=0, world_size=1)\n"
        "def store(): return dist.TCPStore('127.0.0.1', int(os.environ['MASTER_PORT']))\n"
        "threading.Thread(target=store().get, args=['stop'], daemon=True).start()\n"
        "time.sleep(4); print('still here'); store().barrier('epoch', 2)"
    )
    launcher = run(host, "--nproc-per-node 2 --stall-notice 1 --stall-timeout 2", "odd.py")
    launcher.exits(REFUSED, "store key 'stop'", "the store barrier 'epoch'", "past --stall-timeout")
    assert launcher.stdout == "still here\n"
    assert "init_process_group" not in launcher.stderr


def test_states_cpu_and_silence(run, host, status):
    work = "case $RANK in 0) sh -c 'while :; do :; done';; 1) kill -STOP $$;; 2) exit;; esac"
    launcher = run(
        host, "--nproc-per-node 4 --tee 2", *shell(f"{work}; echo hello >&2; exec sleep 600")
    )
    launcher.prints("hello")
    wanted = ["running", "stopped", "exited", "sleeping"]
    eventually(lambda: [rank["state"] for rank in ranks_of(status, host)] == wanted, wanted)
    eventually(lambda: ranks_of(status, host)[0]["cpu_percent"] > 0, "some use of the CPU")
    ranks = ranks_of(status, host)
    assert [rank["quiet_seconds"] is None for rank in ranks] == [True, True, True, False]
    assert Path(f"/proc/{ranks[3]['pid']}/comm").read_text() == "sleep\n"

    title, headings, *rows = status(host, launcher.pid).splitlines()
    assert title == f"sh, under rankwire (pid {launcher.pid})"
    assert headings.split()[:6] == ["RANK", "HOST", "PID", "DEVICE", "CORES", "STATE"]
    assert rows[1].split()[:6] == [
        "1",
        "solo",
        str(ranks[1]["pid"]),
        "cpu",
        ranks[1]["cpus"],
        "stopped",
    ]


def test_a_rank_that_is_blocked_in_the_kernel(run, host, status):
    """A parent waits for its vforked child just as it would for a dead disk."""
    code = "import os; os.mkfifo('f'); os.posix_spawn('/bin/true', ['true'], {}, file_actions="
    code += "[(os.POSIX_SPAWN_OPEN, 0, 'f', os.O_RDONLY, 0)])"
    run(host, "--no-python", sys.executable, "-c", code).prints("1 rank")
    eventually(lambda: ranks_of(status, host)[0]["state"] == "blocked on disk", "the blockage")


def test_without_py_spy(run, host, status):
    run(host, "", *shell("echo up; sleep 600"), env={"PATH": "/usr/bin:/bin"}).prints("up")
    assert "no stack: py-spy is not installed there: pip install py-spy" in status(host, "--stacks")


def test_a_job_that_waits_for_hosts_and_a_host_that_does_not_answer(run, lab, status):
    alpha, bravo = lab.cluster(2)
    flags, work = "--nnodes 2 --master-addr 10.20.0.1", shell(f"echo up; {until('never')}")
    run(alpha, flags, *work).prints("waiting")
    assert status(alpha).endswith("waiting for node rank 1 (here so far: alpha)\n")
    run(bravo, flags + " --node-rank 1", *work).prints("up").signal(signal.SIGSTOP)
    assert "No answer from node rank 1" in status(alpha)


def test_several_jobs_or_none(run, host, status, rankwire):
    host.start(rankwire, "status").exits(REFUSED, "you have no 'rankwire run' on this host")
    both = [run(host, "", *shell("echo up; sleep 600")).prints("up") for _ in range(2)]
    assert status(host).count("under rankwire") == 2
    host.start(rankwire, "status", "--json").exits(2, "name one")
    assert json.loads(status(host, "--json", both[1].pid))["pid"] == both[1].pid


LOADS = """
import os, subprocess, sys, time
from torch.utils.data import DataLoader
def read_from_a_dead_server():
    print("stuck", flush=True); time.sleep(600)
class Samples:
    def __len__(self): return 9
    def __getitem__(self, i): return read_from_a_dead_server() if i == 8 else i
subprocess.Popen([sys.executable, "apart.py"], start_new_session=True)
subprocess.Popen(["sleep", "600"])
list(DataLoader(Samples(), num_workers=3))
"""


def test_the_stacks_of_a_ranks_children_and_any_pid_of_the_job(run, host, status, rankwire):
    (host.folder / "loads.py").write_text(LOADS)
    (host.folder / "apart.py").write_text("import time; time.sleep(600)")
    other = run(host, "", *shell("echo up; sleep 600")).prints("up")
    launcher = run(host, "", "loads.py", env=WITH_SPY | SHORT_TMPDIR).prints("stuck")

    def groups():
        found = status(host, "--stacks", launcher.pid).split("\n\n")[2:]
        return len(found) == 4 and found

    own, idle, *odd = eventually(groups, "the other workers to fall idle")
    assert own.startswith("rank 0:\n")
    assert idle.startswith("2 children of rank 0 (pt_data_worker; pids ")
    rank = json.loads(status(host, "--stacks", "--json", launcher.pid))["ranks"][0]
    by_function = {child["stack"][0].split()[0]: child["pid"] for child in rank["children"]}
    stuck, apart = by_function["read_from_a_dead_server"], by_function["<module>"]
    assert len(rank["children"]) == 4
    heading = f"a child of rank 0 (pt_data_worker; pid {stuck}):\n    read_from_a"
    assert odd[stuck > apart].startswith(heading)

    for pid in (rank["pid"], stuck, apart):
        assert json.loads(status(host, "--json", pid))["pid"] == launcher.pid
    assert json.loads(status(host, "--json", other.pid))["pid"] == other.pid
    host.start(rankwire, "status", os.getpid()).exits(REFUSED, "no job of yours has a process")


@pytest.mark.skipif(AS_USER, reason="acting as another user needs root")
def test_another_user_gets_no_answer(run, host):
    run(host, "", *shell("echo up; sleep 600")).prints("up")
    ask = (
        "import os, re, socket, sys\n"
        "name = re.search('@(rankwire/.*)', open('/proc/net/unix').read())[1]\n"
        "os.setuid(int(sys.argv[1]))\n"
        "line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); line.connect('\\0' + name)\n"
        "try: line.send(b'p'); print(len(socket.recv_fds(line, 1, 1)[1]))\n"
        "except ConnectionError: print(0)"
    )
    answers = [host.start(sys.executable, "-c", ask, user).exits(0).stdout for user in (0, 65534)]
    assert answers == ["1\n", "0\n"]
