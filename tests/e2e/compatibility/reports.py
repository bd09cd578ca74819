"""Real JSON from each command, on made-up machines and in situations that bring out every field."""

import json
import os
import sys
import tempfile
from pathlib import Path

from doctor import machines
from fabric.rails import Rails, build_stand_in
from lab import Lab, Nic, eventually

STAND_IN_FOR_PY_SPY = """#!/bin/sh
[ -e hidden-$4 ] || printf 'Thread 1 "MainThread"\\n    wait (train.py:1)\\n'
"""

# VALIDATE, and then WAIT for one key that never comes.
WAIT_IN_THE_STORE = """
import os, socket, struct, time
for _ in range(2):
    child = os.fork() or time.sleep(100)
open(f"hidden-{child}", "w").close()
store = socket.create_connection((os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]))
store.sendall(struct.pack("=BIBQQ3s", 0, 0x3C85F7CE, 6, 1, 3, b"key"))
print("waiting", flush=True)
store.recv(1)
"""


MISMATCH = """
import time, torch, torch.distributed as dist
def has_been(event):
    return f'"{event}"' in open("hung").read()
dist.init_process_group("gloo")
while dist.get_rank() and not has_been("stall"):
    time.sleep(0.05)
dist.barrier()
while not has_been("resumed"):
    time.sleep(0.05)
dist.all_reduce(torch.ones(8)) if dist.get_rank() else dist.barrier()
"""


def json_of(host, *command, env=None):
    return json.loads(host.start(*command, "--json", env=env).exits(0).stdout)


def of_placement(rankwire, host):
    env = {"RANKWIRE_SYSROOT": str(machines.sound_nvidia(host.folder / "machine").root)}
    yield "plan", json_of(host, rankwire, "plan", "--explain", env=env)
    yield "plan", json_of(host, rankwire, "plan", "--standalone", env=env)
    yield "whoami", json_of(host, rankwire, "whoami", env=env)
    yield "topo", json_of(host, rankwire, "topo", "--nproc-per-node=2", env=env)


def of_status(rankwire, host):
    """Rank 0 waits, and it and one of its two children have stacks. Rank 1 has no Python."""
    (host.folder / "py-spy").write_text(STAND_IN_FOR_PY_SPY)
    (host.folder / "py-spy").chmod(0o755)
    (host.folder / "wait.py").write_text(WAIT_IN_THE_STORE)
    script = f"[ $RANK = 0 ] && exec {sys.executable} wait.py; exec sleep 100"
    words = "run --standalone --accelerator cpu --nproc-per-node 2 --no-python sh -c"
    env = {"PATH": f"{host.folder}:{host.env['PATH']}"}
    launcher = host.start(rankwire, *words.split(), script, env=env).prints("waiting")

    def with_stall():
        report = json_of(host, rankwire, "status", "--stacks")
        return report["stall"] and report

    yield "status", eventually(with_stall, "a stall in the status")
    launcher.popen.terminate()
    launcher.wait()


def of_a_hang(rankwire, host):
    (host.folder / "mismatch.py").write_text(MISMATCH)
    words = "run --standalone --nproc-per-node 2 --stall-notice 1 --events hung mismatch.py"
    launcher = host.start(rankwire, *words.split(), env={"PYTHON_EXEC": os.environ["PYTHON"]})
    launcher.prints("The calls differ")
    yield "status", eventually(lambda: (s := json_of(host, rankwire, "status"))["hang"] and s, "it")
    launcher.popen.terminate()
    launcher.wait()
    for line in (host.folder / "hung").read_text().splitlines():
        yield "events", json.loads(line)


def of_a_cut_link(rankwire, hosts):
    trees = [machines.sound_nvidia(host.folder / "wired") for host in hosts]
    words = "run --nnodes 2 --master-addr 10.20.0.1 --no-python"
    launchers = [
        host.start(
            rankwire,
            *words.split(),
            f"--node-rank={n}",
            *("sh", "-c", "echo running; exec sleep 100"),
            env={"RANKWIRE_SYSROOT": str(trees[n].root)},
        )
        for n, host in enumerate(hosts)
    ]
    for launcher in launchers:
        launcher.prints("running")
    trees[1].port("mlx5_0", "state", "1: DOWN")
    yield "status", json_of(hosts[0], rankwire, "status")
    for launcher in launchers:
        launcher.popen.terminate()
    for launcher in launchers:
        launcher.wait()


def of_doctor(rankwire, hosts):
    trees = [machines.sound_nvidia(host.folder / "examined") for host in hosts]
    trees[1].port("mlx5_0", "state", "1: DOWN")
    words = "doctor --json --report report.json --nnodes 2 --master-addr 10.20.0.1"
    doctors = [
        host.start(
            rankwire,
            *words.split(),
            f"--node-rank={n}",
            f"--switch=leaf{n}",
            env={"RANKWIRE_SYSROOT": str(trees[n].root)},
        )
        for n, host in enumerate(hosts)
    ]
    for doctor in doctors:
        doctor.wait()
    yield "doctor", json.loads(doctors[0].stdout)
    yield "doctor", json.loads((hosts[0].folder / "report.json").read_text())


def of_all_reduces(rankwire, host):
    """A test has all its fields even if it fails, as it does at once without PyTorch."""
    doctor = host.start(rankwire, "doctor", "--json", "--collective", env={"PYTHON_EXEC": "/none"})
    yield "doctor", json.loads(doctor.exits(1).stdout)


def of_selftest(rankwire, host):
    """A Python without PyTorch ends it soon. Its topology is topo's."""
    env = {"PYTHON_EXEC": sys.executable}
    report = json.loads(host.start(rankwire, "selftest", "--json", env=env).exits(125).stdout)
    yield "selftest", report | {"topology": None}


def of_a_fabric(rankwire):
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        hosts = Rails(lab, build_stand_in(Path(folder))).cluster(2)
        words = "doctor --json --backend nccl --nnodes 2 --master-addr 10.20.0.1"
        doctors = [
            h.start(rankwire, *words.split(), f"--node-rank={n}") for n, h in enumerate(hosts)
        ]
        for doctor in doctors:
            doctor.wait()
        yield "doctor", json.loads(doctors[0].stdout)


def of_events(rankwire, hosts):
    """The first host fails until a spare, which is the third launcher, takes its place."""
    words = "run --nnodes 2 --rdzv-backend c10d --rdzv-endpoint 10.20.0.1 --rdzv-id events"
    words = [rankwire, *words.split(), "--max-restarts=2", "--events=events", "--no-python"]
    fails = "echo up; until [ -e go ]; do sleep .05; done; exit 1"
    first = hosts[0].start(*words, "sh", "-c", fails)
    hosts[1].start(*words, "true")
    first.prints("up")
    hosts[1].start(*words, "true").prints("waiting for a place")
    (hosts[0].folder / "go").touch()
    first.exits(0)
    for line in (hosts[0].folder / "events").read_text().splitlines():
        yield "events", json.loads(line)


def each(rankwire):
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        hosts = [lab.host(f"host{n}", Nic("ens3", f"10.20.0.{n}/24", "lan")) for n in (1, 2)]
        yield from of_placement(rankwire, hosts[0])
        yield from of_doctor(rankwire, hosts)
        yield from of_all_reduces(rankwire, hosts[0])
        yield from of_selftest(rankwire, hosts[0])
        yield from of_a_cut_link(rankwire, hosts)
        yield from of_status(rankwire, hosts[0])
        yield from of_a_hang(rankwire, hosts[0])
        yield from of_events(rankwire, hosts)
    yield from of_a_fabric(rankwire)
