"""One account of a failure, on every host."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from .common import all_exit, shell, until

RECORDED = """
import atexit, os, time
from torch.distributed.elastic.multiprocessing.errors import record

@record
def main():
    raise ValueError("bad batch")

atexit.register(time.sleep, 600)
atexit.register(open, os.environ["FAILED"], "w")
main()
"""


def verdict_of(launcher):
    return launcher.stderr[launcher.stderr.rindex("rankwire: ") :]


def test_every_host_gives_the_same_verdict_and_status(job, lab):
    work = r"""
        [ $RANK = 3 ] || exec sleep 600
        seq 100 >&2; printf '10%%\r50%%\r\033[31mred\033[0m \033]0;title\a\n' >&2; exit 7
    """
    launchers = job(lab.cluster(3), "--nproc-per-node 2", *shell(work))
    all_exit(launchers, 7)
    (verdict,) = {verdict_of(launcher) for launcher in launchers}
    first, time, caption, *quoted, stopped = verdict.splitlines()
    assert first.startswith("rankwire: rank 3 failed first, on bravo (local rank 1, cpu, pid ")
    assert first.endswith("): exit status 7.")
    assert re.fullmatch(r"  That was at [\d-]{10} [\d:]{8} \S+\.", time)
    assert caption == "  Its last lines, among other ranks':"
    assert quoted == [*(f"  | {n}" for n in range(82, 101)), r"  | red \x1b]0;title\x07"]
    assert stopped == "  Only stopped: ranks 0-2, 4-5."


def test_a_host_that_has_finished_waits_for_the_verdict(job, lab):
    work = f"[ $RANK = 1 ] && exec touch ../done; {until('../done')}; sleep .3; kill -SEGV $$"
    launchers = job(lab.cluster(2), "", *shell(work))
    all_exit(launchers, 139, "rank 0 failed first", "killed by SIGSEGV")


def test_a_rank_that_exits_badly_when_stopped_is_not_blamed(run, host):
    work = f"[ $RANK = 1 ] && {until('up')} && exit 4; trap 'exit 3' TERM; touch up; sleep 600"
    run(host, "--nproc-per-node 2", *shell(work)).exits(4, "rank 1 failed", "Only stopped: rank 0.")


@pytest.mark.releases
def test_the_recorded_error_is_first_though_its_rank_is_slow_to_exit(job, lab, python):
    (lab.folder / "recorded.py").write_text(RECORDED)
    work = f"[ $RANK = 1 ] && exec {python} ../recorded.py; {until('$FAILED')}; sleep .5; exit 9"
    passed_up = lab.folder / "error.json"
    env = {"FAILED": str(lab.folder / "failed"), "TORCHELASTIC_ERROR_FILE": str(passed_up)}
    launchers = job(lab.cluster(2), "", *shell(work), env=env)
    words = ["rank 1 failed first", "It recorded:", "| ValueError: bad batch"]
    all_exit(launchers, 1, *words, "Failed afterwards: rank 0.")
    message = json.loads(passed_up.read_text())["message"]
    assert (message["message"], message["errorCode"]) == ("ValueError: bad batch", 1)


@pytest.mark.parametrize(
    ("record", "words"),
    [('{"message": "plain", "timestamp": 1}', "| plain"), ('{"message": {"mess', "| last words")],
)
def test_other_error_files(run, host, record, words):
    work = f"echo '{record}' >$TORCHELASTIC_ERROR_FILE; echo last words >&2; exit 1"
    run(host, "", *shell(work)).exits(1, words)


@pytest.mark.releases
def test_the_rank_that_raised_is_blamed_though_its_peer_exits_first(job, lab):
    (lab.folder / "tidy.py").write_text(
        "import atexit, time, torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "try:\n"
        "    if dist.get_rank() == 1:\n"
        "        atexit.register(time.sleep, 600)\n"
        "        raise ValueError('bad batch')\n"
        "    dist.all_reduce(torch.ones(1))\n"
        "finally:\n"
        "    dist.destroy_process_group()\n"
    )
    launchers = job(lab.cluster(2), "", lab.folder / "tidy.py")
    all_exit(launchers, 1, "rank 1 failed first", "ValueError: bad batch", "afterwards: rank 0")


@pytest.mark.parametrize("blow", [signal.SIGTERM, signal.SIGKILL])
def test_a_failure_stands_whatever_befalls_its_host_afterwards(job, lab, blow):
    work = f"[ $RANK = 3 ] && {until('deaf')} && exit 7; trap '' TERM; touch deaf; exec sleep 600"
    first, second = job(lab.cluster(2), "--nproc-per-node 2 --shutdown-timeout 4", *shell(work))
    second.prints("outlive SIGTERM").signal(blow)
    all_exit([first] + [second] * (blow == signal.SIGTERM), 7, "rank 3 failed first")


SAVES = """
import os, signal, sys, time
def fail(*_): raise OSError("no room for the checkpoint")
ways = [lambda *_: sys.exit(0), fail, signal.SIG_IGN, signal.SIG_DFL]
signal.signal(signal.SIGTERM, ways[int(os.environ["RANK"])])
print("up", flush=True)
time.sleep(600)
"""


def test_after_a_signal_it_tells_how_each_rank_ended(job, lab):
    (lab.folder / "saves.py").write_text(SAVES)
    launchers = job(lab.cluster(2), "--nproc-per-node 2 --shutdown-timeout 2", "../saves.py")
    for launcher in launchers:
        launcher.prints("up", 2)
    launchers[1].signal(signal.SIGTERM)
    all_exit(
        launchers,
        143,
        "Rank 1 failed after the signal: exit status 1.\n  It raised:",
        "| OSError: no room for the checkpoint\n"
        "  Exited with 0 when told to stop: rank 0.\n"
        "  Exited with an error when told to stop: rank 1.\n"
        "  Killed when the grace period was over: rank 2.\n"
        "  Died of the signal: rank 3.\n",
    )


def test_a_host_that_leaves_a_job_tells_how_its_own_ranks_ended(run, lab):
    flags = "--nnodes 1:2 --max-restarts 1 --rdzv-backend c10d --rdzv-endpoint 10.20.0.1"
    work = "[ $WORLD_SIZE = 1 ] && exit; trap 'exit 0' TERM; echo up; sleep 600 & wait"
    stays, leaves = (run(host, flags, *shell(work)) for host in lab.cluster(2))
    leaves.prints("up").signal(signal.SIGTERM)
    leaves.exits(143, "Exited with 0 when told to stop: rank 1.")
    stays.exits(0)


def test_the_log_and_the_interpreter_are_named(run, host, python):
    (host.folder / "imports.py").write_text("import nosuch")
    launcher = run(host, "-r 3 --log-dir logs --max-restarts 1 imports.py").exits(1)
    (folder,) = (path.relative_to(host.folder) for path in host.folder.glob("logs/*"))
    assert f"the logs are in {folder}\n" in launcher.stderr
    assert re.search(r"Starting again at [\d-]{10} [\d:]{8} \S+: restart 1 of 1", launcher.stderr)
    assert verdict_of(launcher).endswith(
        f"  Its Python was {python}. PYTHON_EXEC chooses another.\n"
        f"  Its log is {folder}/attempt_1/0/stderr.log\n"
        "  2 attempts in a row have failed in this way.\n"
    )


def test_a_signal_that_was_passed_on_is_explained(run, host):
    launcher = run(host, "", *shell("echo up; while sleep .05; do :; done")).prints("up")
    launcher.signal(signal.SIGUSR1)
    launcher.exits(128 + signal.SIGUSR1, "got that signal and passed it on", "with 'exec'")
    assert "passed" not in run(host, "", *shell("kill -USR1 $$")).exits(138).stderr


def test_the_device_is_named(run, host):
    (host.folder / "gpus.txt").write_text("\tGPU0\tGPU1\nGPU0\tX\tNV4\nGPU1\tNV4\tX\n")
    work = "echo $RANKWIRE_DEVICE $RANKWIRE_DIST_BACKEND; [ $RANK = 1 ] || exec sleep 600; exit 1"
    launcher = run(host, "--topology gpus.txt --nproc-per-node auto", *shell(work))
    launcher.exits(1, "2 ranks on 1 host, nccl", "(local rank 1, cuda:1, pid")
    assert "cuda:1 nccl\n" in launcher.stdout


@pytest.fixture
def small_cgroup():
    """The path of a cgroup.procs whose members may use 256 MiB."""
    if os.geteuid() != 0:
        pytest.skip("making a cgroup needs root")
    root = Path("/sys/fs/cgroup")
    if (root / "memory").is_dir():
        group, limits = root / "memory", ["memory.limit_in_bytes", "memory.memsw.limit_in_bytes"]
    else:
        group, limits = root, ["memory.max"]
    group /= f"rankwire-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cgroups cannot be made here: {error}")
    try:
        if not (group / limits[0]).exists():
            pytest.skip("new cgroups have no memory controller here")
        for limit in limits:
            if (group / limit).exists():
                (group / limit).write_text(str(256 << 20))
        if (group / "memory.swap.max").exists():
            (group / "memory.swap.max").write_text("0")
        yield group / "cgroup.procs"
    finally:
        group.rmdir()


def test_the_oom_killer_is_named(small_cgroup, host, rankwire):
    def start(work):
        wrapper = f'echo $$ >{small_cgroup}; exec "$@"'
        return host.start("sh", "-c", wrapper, "sh", rankwire, "run", *shell(work))

    start("exec dd if=/dev/zero of=/dev/null bs=1G count=1").exits(137, "The OOM killer took it")
    assert "OOM" not in start("kill -9 $$").exits(137).stderr
    loader_error = "echo 'DataLoader worker (pid 7) is killed by signal: Killed.' >&2; exit 1"
    start(f"dd if=/dev/zero of=/dev/null bs=1G count=1; {loader_error}").exits(1, "a child of it")
    assert "OOM" not in start(loader_error).exits(1).stderr
