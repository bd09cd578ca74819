"""What must not cost a job under `--hosts` its life, its checkpoint or its log."""

import os
import signal
import subprocess
import sys
import time

import pytest
from lab import eventually

from .common import lines, shell

# Notes each signal that it gets, and saves a while after the first.
SAVER = """
import os, signal, time
wanted, got = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}, []
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("up", flush=True)
info = signal.sigwaitinfo(wanted)
while info:
    got.append(signal.Signals(info.si_signo).name)
    info = signal.sigtimedwait(wanted, 0.7)
with open("saved" + os.environ["RANK"], "w") as file:
    file.write(" ".join(got))
"""


@pytest.fixture
def folder(ssh_pair):
    return ssh_pair[0].folder


@pytest.fixture
def savers(run):
    def start(flags=""):
        words = ("--no-python", sys.executable, "-ISc", SAVER)
        return run(f"--hosts alpha,bravo {flags}", *words).prints("up", times=2)

    return start


@pytest.fixture
def unread():
    """The two ends of a pipe."""
    reader, writer = os.pipe()
    with open(reader, "rb") as reading, open(writer, "wb") as writing:
        yield reading, writing


def saved(folder):
    return [(folder / f"saved{rank}").read_text() for rank in range(2)]


def await_files(folder, *names):
    eventually(lambda: all((folder / name).exists() for name in names), names, 30)


def test_one_ctrl_c_that_comes_twice_is_one(savers, folder):
    job = savers()
    job.signal(signal.SIGINT)
    time.sleep(0.1)
    job.signal(signal.SIGINT)
    job.exits(130)
    assert saved(folder) == ["SIGINT"] * 2


@pytest.mark.parametrize("also_ssh", [False, True])
def test_every_rank_gets_the_users_signal_once(savers, ssh_pair, folder, also_ssh):
    job = savers("--signals-to-handle SIGTERM,SIGUSR1")
    for pid, name in ssh_pair[0].commands().items():
        if also_ssh and name == "ssh":
            os.kill(pid, signal.SIGUSR1)
    job.signal(signal.SIGUSR1)
    job.exits(128 + signal.SIGUSR1)
    assert saved(folder) == ["SIGUSR1"] * 2


def test_ranks_do_not_wait_for_the_console_and_it_loses_nothing(run, folder, unread):
    job = run("--hosts alpha,bravo", *shell("seq 1000000; touch done$RANK"), stdout=unread[1])
    unread[1].close()
    await_files(folder, "done0", "done1")
    assert unread[0].read().count(b"\n") == 2_000_000
    job.exits(0)


def test_a_console_that_stays_unread_loses_the_oldest_and_is_told(run, folder, unread):
    script = "yes $(printf %0999d 0) | head -n 100000; echo last; touch done"
    job = run("--hosts alpha", *shell(script), stdout=unread[1])
    unread[1].close()
    await_files(folder, "done")
    assert unread[0].read().endswith(b"0\nlast\n")
    job.exits(0, "MiB of it were dropped")


def test_a_checkpoint_does_not_wait_for_the_console(run, folder, unread):
    script = """trap 'seq 1000000; echo yes >saved$RANK; exit' TERM
        seq 1000000; touch up$RANK; sleep 99 & wait"""
    job = run("--hosts alpha,bravo --shutdown-timeout 999", *shell(script), stdout=unread[1])
    await_files(folder, "up0", "up1")
    job.signal(signal.SIGTERM)
    job.exits(143)
    assert saved(folder) == ["yes\n"] * 2


def test_the_job_finishes_while_the_command_is_stopped(run, folder):
    script = "echo up; until [ -e go ]; do sleep .05; done; seq 1000000; touch done$RANK"
    job = run("--hosts alpha,bravo", *shell(script)).prints("up\n", times=2)
    job.signal(signal.SIGSTOP)
    (folder / "go").touch()
    await_files(folder, "done0", "done1")
    job.signal(signal.SIGCONT)
    assert job.exits(0).stdout.count("\n") == 2_000_002


def test_streams_that_go_to_one_place_keep_their_order(run):
    script = "for n in $(seq 300); do echo $n; echo $n. >&2; done"
    job = run("--hosts bravo", *shell(script), stderr=subprocess.STDOUT)
    told = [line for line in job.exits(0).stdout.splitlines() if line[0].isdigit()]
    assert told == [f"{n + 1}{end}" for n in range(300) for end in ("", ".")]


def test_a_host_that_cannot_be_reached_yet_is_waited_for(run, ssh_pair):
    ssh_pair[1].firewall("tcp dport 22 reject with tcp reset")
    impatient = run("--hosts bravo --join-timeout 1", *shell("true"))
    job = run("--hosts alpha,bravo", *shell("echo $RANK")).prints("cannot reach bravo yet")
    impatient.exits(125, "Connection refused", "gave up after")
    ssh_pair[1].firewall()
    assert lines(job) == ["0", "1"]


def test_a_busy_port_is_passed_over(run, ssh_pair, folder):
    """The port is drawn at random, so the first host's ssh takes it from the orders."""
    (folder / "squat.py").write_text(
        "import os, re, socket, subprocess, sys\n"
        "orders = os.read(0, 1 << 20)\n"
        "port = int(re.search(rb'--master-port=(\\d+)', orders)[1])\n"
        "held = socket.create_server(('', port)) if 'root@alpha' in sys.argv else None\n"
        "print('drawn', port, flush=True)\n"
        "ssh = subprocess.Popen(['ssh', *sys.argv[1:]], stdin=subprocess.PIPE)\n"
        "os.write(ssh.stdin.fileno(), orders)\n"
        "sys.exit(ssh.wait())\n"
    )
    ssh = f"{sys.executable} squat.py"
    job = run("--hosts root@alpha,bravo --ssh", ssh, *shell("echo used $MASTER_PORT"))
    drawn, used = (line.split()[1] for line in sorted(set(lines(job))))
    assert drawn != used


def test_no_tuning_reaches_every_host(run):
    script = shell("echo $RANK ${GLOO_SOCKET_IFNAME-unset}")
    assert lines(run("--hosts alpha,bravo --no-tuning", *script)) == ["0 unset", "1 unset"]


def test_standard_input_is_open_and_empty(run):
    job = run("--hosts alpha,bravo", *shell("cat && readlink /proc/self/fd/0"))
    assert lines(job) == ["/dev/null"] * 2
