"""A rank's files depend on neither the console nor the launcher."""

import signal
import subprocess

import pytest
from lab import eventually

from .common import shell, until

LINES = 200_000  # far more than pipes and queues hold

SAVES = f"""
import os, signal, sys, time

def save(*_):
    print("saving")
    open("checkpoint" + os.environ["RANK"], "w").close()
    sys.exit()

signal.signal(signal.SIGTERM, save)
for stream in sys.stdout, sys.stderr:
    stream.write("".join(f"{{n}}\\n" for n in range({LINES})))
open("ready" + os.environ["RANK"], "w").close()
time.sleep(600)
"""


def logs(host, name):
    return [path.read_text() for path in sorted(host.folder.glob(f"logs/*/attempt_*/**/{name}"))]


def appear(host, pattern, count):
    eventually(lambda: len(list(host.folder.glob(pattern))) == count, f"{count} of {pattern}")


def test_a_console_that_nobody_reads_costs_neither_the_checkpoint_nor_the_log(launch, host):
    (host.folder / "saves.py").write_text(SAVES)
    flags = "--nproc-per-node 2 --log-dir logs -r 3 --tee 0:1"
    launcher = launch(host, flags, "saves.py", stdout=subprocess.PIPE)
    appear(host, "ready?", 2)
    launcher.signal(signal.SIGTERM)
    appear(host, "checkpoint?", 2)
    numbers = "".join(f"{n}\n" for n in range(LINES))
    assert logs(host, "stdout.log") == [numbers + "saving\n"] * 2
    assert logs(host, "stderr.log") == [numbers] * 2
    if launch.is_ours:
        launcher.exits(128 + signal.SIGTERM, "was told to stop by SIGTERM")


def test_a_job_finishes_while_its_reader_stalls_and_no_line_is_lost(launch, host):
    flags = "--nproc-per-node 2 --log-dir logs --tee 1"
    launcher = launch(host, flags, *shell(f"seq {LINES}; touch done$RANK"), stdout=subprocess.PIPE)
    appear(host, "done?", 2)
    shown = launcher.popen.communicate()[0].count(b"\n")
    assert shown == 2 * LINES if launch.is_ours else shown >= 2 * LINES  # torchrun tears some.
    launcher.exits(0)


def test_a_stalled_reader_holds_up_no_restart_other_stream_or_filtered_log(run, host):
    work = f"seq {LINES}; echo try $TORCHELASTIC_RESTART_COUNT | tee -a /dev/stderr; exit 1"
    flags = "--max-restarts 2 --log-dir logs --tee 3 --duplicate-stdout-filters try"
    launcher = run(host, flags, *shell(work), stdout=subprocess.PIPE).prints("[default0]:try 2")
    wanted = [f"[default0]:try {n}\n" for n in range(3)]
    eventually(lambda: logs(host, "filtered_stdout.log") == wanted, "the filtered logs")
    shown = launcher.popen.communicate()[0].decode().splitlines(keepends=True)
    assert shown[LINES :: LINES + 1] == wanted
    launcher.exits(1)


@pytest.mark.parametrize("streams", ["-r 3", "--tee 3"])
def test_logs_are_written_while_the_launcher_is_stopped(launch, host, streams):
    work = f"touch up; {until('go')}; seq {LINES}; seq {LINES} >&2; touch done; exec sleep 600"
    launcher = launch(host, f"--log-dir logs {streams}", *shell(work))
    appear(host, "up", 1)
    launcher.signal(signal.SIGSTOP)
    (host.folder / "go").touch()
    appear(host, "done", 1)
    launcher.signal(signal.SIGKILL)
    assert [text.count("\n") for text in logs(host, "std*.log")] == [LINES] * 2


def small_disk(host, options="size=64k"):
    """Only its absolute path leads there: a process's working folder is outside the mounts."""
    disk = host.folder / "disk"
    disk.mkdir()
    host.start("mount", "-t", "tmpfs", "-o", options, "none", disk).exits(0)
    return disk


def full_disk(host):
    disk = small_disk(host)
    host.start("dd", "if=/dev/zero", f"of={disk}/filler", "bs=64k", "count=2").exits(1, "No space")
    return disk


def test_a_job_finishes_when_the_disk_under_its_logs_fills(launch, host):
    """As `logging` does, the rank passes over a write that fails."""
    disk = small_disk(host)
    launcher = launch(host, "--tee 3 --log-dir", disk, *shell(f"seq {LINES}; touch checkpoint"))
    launcher.exits(0, *["is full, so the logs may be incomplete"] * launch.is_ours)
    assert (host.folder / "checkpoint").exists()


def test_a_job_starts_and_restarts_with_its_log_folder_full(launch, host):
    disk = full_disk(host)
    work = shell("echo attempt; [ $TORCHELASTIC_RESTART_COUNT = 1 ]")
    assert (
        launch(host, "--max-restarts 1 --log-dir", disk, *work).exits(0).stdout == "attempt\n" * 2
    )


def test_a_full_temporary_folder_is_passed_over(launch, host):
    env = {"TMPDIR": str(full_disk(host)), "TMP": str(host.folder)}
    (host.folder / "prints.py").write_text("print('kept')")
    assert launch(host, "--tee 1", "prints.py", env=env).exits(0).stdout == "[default0]:kept\n"


def test_logs_that_cannot_be_made_for_a_restart_give_way_to_the_console(run, host):
    disk = small_disk(host, "nr_inodes=16")
    work = "echo attempt $TORCHELASTIC_RESTART_COUNT; [ $TORCHELASTIC_RESTART_COUNT = 1 ] && exit"
    work += f"; for n in $(seq 16); do touch {disk}/$n 2>/dev/null; done; exit 1"
    launcher = run(host, "--max-restarts 1 -r 1 --log-dir", disk, *shell(work))
    assert launcher.exits(0, "No space left on device").stdout == "attempt 1\n"


@pytest.mark.parametrize(("files", "ranks", "streams"), [(64, 8, ""), (64, 8, "-t 3"), (31, 1, "")])
def test_few_open_files_will_do(launch, host, files, ranks, streams):
    flags = f"--nproc-per-node {ranks} --log-dir logs {streams}"
    launcher = launch(host, flags, *shell("echo ran"), wrapper=["prlimit", f"--nofile={files}"])
    assert launcher.exits(0).stdout.count("ran\n") == ranks
    assert "cannot" not in launcher.stderr
