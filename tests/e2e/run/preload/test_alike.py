"""A forked rank must not be told from a started one."""

import os
import pty
import re
import shutil
import signal
import subprocess

import pytest
from lab import eventually

from ..common import WORKERS
from .common import NOTE_IMPORT, forked, import_count, take_reports, write

LIBRARY = (
    NOTE_IMPORT
    + """
import atexit, signal, sys, threading
os.environ["SET_IN_PYTHON"] = "1"
os.putenv("SET_IN_C", "1")
os.environ.pop("UNWANTED", None)
signal.signal(signal.SIGUSR1, print)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
atexit.register(int)
source, errors = open(__file__, "rb", buffering=0), sys.stderr
source.read(5)
at_import = [os.getenv("OMP_NUM_THREADS"), os.getenv("WORLD_SIZE"), len(os.sched_getaffinity(0)),
             sys.path[0], os.getenv("PYTHONPATH"), os.getenv("LD_PRELOAD"), os.getenv("SITE")]

def seen():
    return [at_import, source.read(20).decode(), errors is sys.stderr]
"""
)


# Each job has its own, and two more variables hold their hashes.
BY_CHANCE = ("MASTER_PORT", "RANKWIRE_MONITOR", "TORCHELASTIC_RUN_ID")
HASHES = ("RANKWIRE_EXPORTED", "RANKWIRE_LAUNCHERS_SEEN")


def without_chance(value, name=None):
    if isinstance(value, dict):
        return {name: without_chance(member, name) for name, member in value.items()}
    if name in BY_CHANCE:
        return "any"
    if name in HASHES:
        return re.sub(r"[0-9a-f]{8,}", "", value)
    if name in ("PYTHONPATH", "TORCHELASTIC_ERROR_FILE"):
        return re.sub(r"(rankwire|torchelastic|[-0-9a-f]{36})_\w{6}", "", value)
    return value


def compare(run, host, flags, *words, **options):
    write(host, library=LIBRARY)
    shutil.copy(WORKERS / "observe.py", host.folder)
    run(host, flags, *words, **options).exits(0)
    started = take_reports(host)
    forked(run(host, f"{flags} --preload=library", *words, **options))
    assert import_count(host) == len(started) + 1
    for ours, theirs in zip(take_reports(host), started, strict=True):
        theirs["atexit"] += 1  # gc.unfreeze
        for field in theirs:
            assert without_chance(ours[field]) == without_chance(theirs[field]), field


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--nproc-per-node 2 --bind cores", ["observe.py", "a b", "", "--is=${local_rank}"]),
        ("--nproc-per-node 2 --redirects 0:1,1:2 -m", ["observe"]),
        pytest.param("--nproc-per-node 11", ["observe.py", "$local_rank"], marks=pytest.mark.slow),
        pytest.param("--threads 2 --tee 3 --no-watch", ["observe.py"], marks=pytest.mark.slow),
    ],
)
def test_all_that_a_rank_can_observe(run, host, flags, words):
    compare(run, host, flags, *words, env={"UNWANTED": "1"})


def test_with_the_users_own_hooks(run, host):
    (host.folder / "site").mkdir()
    (host.folder / "site/sitecustomize.py").write_text("import os; os.environ['SITE'] = 'ran'")
    env = {"PYTHONPATH": str(host.folder / "site"), "LD_PRELOAD": ""}
    compare(run, host, "", "observe.py", env=env)


@pytest.mark.slow
def test_with_more_variables_than_there_is_room_for(run, host):
    compare(run, host, "", "observe.py", env={f"SERVICE_{i}": "x" * 100 for i in range(2000)})


@pytest.mark.slow
def test_on_a_terminal(run, host):
    ours, theirs = pty.openpty()
    flags = "--quiet --nproc-per-node 2 --redirects 1:1"
    compare(run, host, flags, "observe.py", stdin=theirs, stdout=theirs)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("raise KeyboardInterrupt", 128 + signal.SIGINT),
        ("1 / 0", 1),
        pytest.param("(", 1, marks=pytest.mark.slow),
        pytest.param("import os; os.abort()", 128 + signal.SIGABRT, marks=pytest.mark.slow),
    ],
)
def test_endings(run, host, ending, status):
    write(
        host,
        library="import atexit; atexit.register(print, 'the library is done')",
        script=f"import atexit, library\natexit.register(print, 'the script is done')\n{ending}",
    )
    started = run(host, "", "script.py").exits(status)
    ours = forked(run(host, "--preload=library", "script.py"), status)
    assert re.sub(r"\d+", "", ours.stderr) == re.sub(r"\d+", "", started.stderr)
    assert ours.stdout == started.stdout or ending == "("  # which never imports the library


def test_files_left_open_are_written_out_at_the_end(run, host):
    """A function and its globals make a cycle, which only the collector ends."""
    script = """
        result = open("result", "w")
        def main():
            result.write("all of it")
        main()
    """
    write(host, script=script)
    forked(run(host, "--preload=json", "script.py"))
    assert (host.folder / "result").read_text() == "all of it"


def test_the_import_sees_no_exception_of_ours(run, host):
    """As where Python has no sitecustomize of its own."""
    missing = "raise ModuleNotFoundError(name='sitecustomize')"
    write(host, sitecustomize=missing, library="import sys; print(sys.exc_info()[0])", script="")
    process = run(host, "--preload=library", "script.py", env={"PYTHONPATH": str(host.folder)})
    assert forked(process).stdout == "None\n"


def test_a_restart_reads_the_script_afresh_and_imports_nothing(run, host):
    second = "import os, library; print('second', os.environ['TORCHELASTIC_RESTART_COUNT'])"
    first = f"open(__file__, 'w').write({second!r}); raise SystemExit(1)"
    write(host, library=NOTE_IMPORT, script=first)
    assert forked(run(host, "--max-restarts 1 --preload=library", "script.py")).stdout == (
        "second 1\n"
    )
    assert import_count(host) == 1


def test_what_the_import_prints_is_shown_once_but_is_in_each_log(run, host):
    write(host, library="import sys; print('out'); print('err', file=sys.stderr)", script="")
    flags = "--nproc-per-node 2 --redirects 2 --log-dir logs --preload=library"
    process = forked(run(host, flags, "script.py"))
    assert process.stdout == "out\n"
    assert "err\n" not in process.stderr
    assert [log.read_text() for log in host.folder.glob("logs/**/stderr.log")] == ["err\n"] * 2


def test_standard_input_is_left_for_the_script(run, host):
    write(host, script="print(input())")
    process = run(host, "--preload=json", "script.py", stdin=subprocess.PIPE)
    process.popen.communicate(b"typed\n")
    assert forked(process).stdout == "typed\n"


def test_the_scripts_folder_may_hide_a_module_that_the_server_uses(run, host):
    write(host, struct="MINE = True", library="import struct", script="import struct; struct.MINE")
    forked(run(host, "--preload=library", "script.py"))


def test_a_module_that_ignores_sigchld_hides_no_exit_status(run, host):
    library = "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)"
    write(host, library=library, script="raise SystemExit(9)")
    forked(run(host, "--max-restarts 1 --preload=library", "script.py"), 9)


@pytest.mark.slow
def test_more_logs_than_one_message_holds(run, host):
    write(host, script="import os; print(os.environ['RANK'])")
    forked(run(host, "--nproc-per-node 130 -r 3 --log-dir logs --preload=json", "script.py"))
    logs = {log.parent.name: log.read_text() for log in host.folder.glob("logs/**/stdout.log")}
    assert logs == {str(rank): f"{rank}\n" for rank in range(130)}


def test_two_hosts(job, lab):
    hosts = lab.cluster(2)
    for host in hosts:
        script = "import os, sys; sys.stdout.write(os.environ['RANK'])"
        write(host, library=NOTE_IMPORT + "os.environ['WORLD_SIZE']", script=script)
    processes = job(hosts, "--nproc-per-node 2 --preload=library", "script.py")
    assert [sorted(forked(process).stdout) for process in processes] == [["0", "1"], ["2", "3"]]
    assert list(map(import_count, hosts)) == [1, 1]


def test_the_import_does_not_wait_for_the_other_hosts(run, host):
    write(host, library=NOTE_IMPORT, script="")
    process = run(host, "--nnodes 2 --node-rank 0 --preload=library", "script.py")
    eventually((host.folder / "imports").exists, "the import")
    process.signal(signal.SIGTERM)
    process.exits(128 + signal.SIGTERM)
    assert host.is_left_empty()


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--nproc-per-node 2 --bind cores", "--bind cores", ""])
def test_pytorchs_threads(run, host, flags):
    script = """
        import json, os, numpy, torch
        (torch.ones(500, 500) @ torch.ones(500, 500)).exp().sum()
        numpy.ones((500, 500)) @ numpy.ones((500, 500))
        threads = [torch.__config__.parallel_info(), len(os.listdir("/proc/self/task"))]
        with open(f"report-{os.environ['RANK']}.json", "w") as file:
            json.dump([threads, sorted(os.sched_getaffinity(0))], file)
    """
    write(host, script=script)
    run(host, flags, "script.py").exits(0)
    started = take_reports(host)
    forked(run(host, f"{flags} --preload", "script.py"))
    assert take_reports(host) == started != []


@pytest.mark.slow
@pytest.mark.releases
def test_collectives_are_watched_on_each_attempt(run, host):
    script = """
        import os, time, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
        if dist.get_rank() == 1:
            time.sleep(600)
        dist.barrier()
    """
    write(host, script=script)
    flags = "--nproc-per-node 2 --max-restarts 1 --stall-notice 1 --hang-timeout 3 --preload"
    process = run(host, flags, "script.py")
    forked(process, process.wait())
    assert process.wait() != 0
    for attempt in process.stderr.split("restart 1 of 1"):
        assert "barrier" in attempt
        assert "script.py:6" in attempt
