"""Real jobs under gVisor, which has its own kernel: with little of /proc and /sys, and without many
system calls. Its sandbox has loopback alone, and what is written there stays in its memory."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from lab import AS_USER, PATH, TIMEOUT

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized]

ROOT = Path(__file__).parents[3]

# `awaits COMMAND...` repeats it until it succeeds, and `count NAME` counts processes.
PRELUDE = """
awaits() { for _ in $(seq 600); do "$@" && return; sleep 0.1; done; echo "never: $*"; exit 99; }
count() { test "$(pgrep -cx "$1")" = "$2"; }
"""

ALL_REDUCE = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
os.write(1, f"sum {total.item()}\\n".encode())
dist.destroy_process_group()
"""


@pytest.fixture
def gvisor(host, rankwire, python):
    """Runs a script of bash in a new sandbox, and gives all that it printed."""
    runsc = ["runsc", f"--root={host.folder}/runsc", "--network=none", "--ignore-cgroups"]
    runsc += ["--rootless"] * AS_USER + ["do", f"--cwd={host.folder}"]
    path = f"{Path(rankwire).parent}:{Path(python).parent}:{PATH}"

    # runsc mounts on TMPDIR as another user, who cannot enter the host's folder.
    usual = {"PATH": path, "TMPDIR": "/tmp", "EXAMPLES": str(ROOT / "examples")}

    def start(script, **env):
        # gVisor would write over a file from its start, so it gets a pipe.
        process = host.start(
            *runsc,
            *("bash", "-c", PRELUDE + script),
            env=usual | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return process.popen.communicate(timeout=3 * TIMEOUT)[0].decode(), process.popen.returncode

    def run(script, status=0, **env):
        said, found = start(script, **env)
        assert found == status, said
        return said

    said, status = start("true")
    if status != 0:
        pytest.skip(f"gVisor cannot start here: {said.strip()}")
    (host.folder / "all_reduce.py").write_text(ALL_REDUCE)
    return run


@pytest.fixture(scope="module", autouse=True)
def _runsc():
    subprocess.run([ROOT / "scripts/need-packages", "gvisor"], check=True)


def test_the_machine_is_described_and_checked(gvisor):
    machine = json.loads(gvisor("rankwire topo --json"))
    assert machine["cpus"] == machine["allowed_cpus"]
    assert not machine["devices"] + machine["warnings"]
    findings = json.loads(gvisor("ulimit -n 512; rankwire doctor --json"))["findings"]
    assert [f["id"] for f in findings if f["severity"] != "note"] == ["open-files-low"]


@pytest.mark.parametrize(
    "start",
    [
        "torchrun --nproc-per-node 2",
        "rankwire run --nproc-per-node 2",
        "rankwire run --nproc-per-node 2 --preload=torch --tee 3",
        "torchrun --nproc-per-node 2 --no-python rankwire exec python",
    ],
)
def test_a_job_runs(gvisor, start):
    said = gvisor(f"{start} all_reduce.py")
    assert said.count("sum 3") == 2
    assert "rankwire: warning" not in said
    assert ("2 ranks on 1 host, gloo" in said) == ("rankwire" in start)
    assert ("[default1]:sum 3" in said) == ("--tee" in start)


def test_ranks_always_find_that_they_share_a_host(gvisor):
    said = gvisor(
        """export WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=29500
        for _ in {1..20}; do RANK=0 rankwire exec true & RANK=1 rankwire exec true; wait; done"""
    )
    assert said.count("2 ranks on 1 host") == 20, said


def test_nccl_may_always_be_given_loopback(gvisor):
    gvisor(
        "for _ in {1..40}; do rankwire run --backend nccl --no-python true || exit; done",
        NCCL_SOCKET_IFNAME="lo",
    )


def test_gloo_works_on_a_host_whose_name_does_not_resolve(gvisor, host):
    (host.folder / "groups.py").write_text(
        "import torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "for _ in range(20): dist.barrier(dist.new_group())\n"
        "dist.destroy_process_group()\n"
    )
    gvisor("hostname nameless && rankwire run --nproc-per-node 2 groups.py")


def test_the_gpus_come_from_nvml(gvisor, drivers):
    said = gvisor(
        "touch /dev/nvidia{ctl,-uvm,2,5,7}; rankwire doctor"
        " && rankwire run --nproc-per-node auto $EXAMPLES/hello.py",
        LD_LIBRARY_PATH=str(drivers["nvml"]),
    )
    assert sorted(re.findall(r"rank (\d) on solo, cuda:(\d)", said)) == [(n, n) for n in "012"]
    assert "3 ranks on 1 host, nccl" in said
    assert "unchecked: pci-unseen" in said


def test_selftest_passes(gvisor, package):
    report = json.loads(gvisor("rankwire selftest --json --timeout 300 2>/dev/null", **package))
    passed = {check["part"] for check in report["checks"] if check["result"] == "passed"}
    assert passed >= {"devices", "collectives", "hang"}


def test_a_rank_inherits_no_descriptor(gvisor):
    said = gvisor("rankwire run --no-python sh -c 'cd /proc/self/fd; echo open: *' 7</dev/null")
    assert re.search(r"open: 0 1 2( 3)?\n", said), said  # The last is the folder's own.


def test_a_failing_rank_is_named(gvisor):
    said = gvisor("rankwire run --nproc-per-node 2 $EXAMPLES/crash.py", status=1)
    assert "rank 1 failed first" in said
    assert "| ValueError: bad batch" in said


@pytest.mark.parametrize(("signal", "status"), [("TERM", 143), ("INT", 130), ("KILL", 137)])
def test_a_signal_to_the_launcher_leaves_no_worker(gvisor, signal, status):
    gvisor(
        f"""cp /bin/sleep loader; set -m
        rankwire run --nproc-per-node 2 --no-python sh -c './loader 600; true' &
        awaits count loader 2; kill -{signal} $!; wait $!; status=$?
        awaits count loader 0; awaits count rw-guardian 0; exit $status""",
        status=status,
    )


def test_a_hang_is_told_and_ended(gvisor):
    said = gvisor(
        """rankwire run --nproc-per-node 2 --stall-notice 3 --hang-timeout 15 $EXAMPLES/hang.py \
            2> >(tee said) &
        awaits grep -qs 'The job goes on' said; rankwire status --stacks; wait $!""",
        status=125,
    )
    assert re.search(r"^0 +solo .* all_reduce #3", said, re.M), said
    assert "load_batch (hang.py:11)" in said
    assert "That is past --hang-timeout" in said


def test_init_is_watched_under_torchrun(gvisor, host, package):
    (host.folder / "train.py").write_text(
        "import os, time, rankwire\n"
        "me = rankwire.init()\n"
        "open(f'pid{me.rank}', 'w').write(str(os.getpid()))\n"
        "while not os.path.exists('done'): time.sleep(0.1)\n"
    )
    said = gvisor(
        """torchrun --nproc-per-node 2 train.py &
        awaits test -s pid0 -a -s pid1; awaits rankwire status; touch done; wait $! || exit
        echo "pids: $(<pid0) $(<pid1)"; awaits count rw-watcher 0""",
        **package,
    )
    assert re.findall(r"^\d +solo +(\d+)", said, re.M) == said.split("pids:")[1].split()
