"""The same commands under the real torchrun, and under rankwire with and without --preload.
docs/run.md has the differences."""

import json
import re
import shutil
import sys

import pytest
from lab import Nic

from .common import WORKERS, shell

SCRIPT = str(WORKERS / "describe.py")
TWO = "--nproc-per-node 2 --log-dir logs"

# Set by rankwire alone, or by importing torch.
ADDED = re.compile("RANKWIRE_.*|.*_IFACE|.*_IFNAME|UCX_NET_DEVICES|VLLM_HOST_IP|KMP_.*|REPORTS")
SAID = re.compile("(?!  [|]).*said")  # but not as quoted in a verdict
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def without_chance(text):
    text = re.sub(r"torchelastic_\w+", "torchelastic_RANDOM", UUID.sub("UUID", text))
    return re.sub(r"_\w+/attempt_", "_RANDOM/attempt_", text)


def observe(hosts, launcher, commands, env):
    reports = hosts[0].lab.folder / "reports"
    reports.mkdir()
    env = {"REPORTS": str(reports), "PYTHONPATH": str(WORKERS), "PYTHON_EXEC": sys.executable} | env
    started = [
        h.start(*launcher, *words, env=env) for h, words in zip(hosts, commands, strict=True)
    ]
    seen = {"status": [process.wait() for process in started], "stderr": started[0].stderr}
    for stream in ("stdout", "stderr"):
        seen["console " + stream] = [
            sorted(line for line in getattr(process, stream).splitlines() if SAID.match(line))
            for process in started
        ]
    for report in reports.iterdir():
        worker = json.loads(without_chance(report.read_text()))
        worker["env"] = {k: v for k, v in worker["env"].items() if not ADDED.fullmatch(k)}
        seen["worker " + report.name] = worker
    for host in hosts:
        for path in (host.folder / "logs").glob("*/**/*"):
            lines = sorted(path.read_text().splitlines()) if path.is_file() else None
            seen[without_chance(str(path))] = lines
        shutil.rmtree(host.folder / "logs", ignore_errors=True)
    shutil.rmtree(reports)
    return seen


@pytest.fixture
def compare(rankwire, python, torch_release):
    if torch_release < (2, 13):
        pytest.skip("ranks get what a recent torchrun gives them, which is more")

    def both(hosts, commands, env=None, fixed_port=False, same_command=True, forks=True):
        commands = [c.split() if isinstance(c, str) else c for c in commands]
        theirs = observe(hosts, [python, "-m", "torch.distributed.run"], commands, env or {})
        ours = observe(hosts, [rankwire, "run"], commands, env or {})
        preloaded = observe(hosts, [rankwire, "run", "--preload=wave"], commands, env or {})
        assert theirs["status"] == [0] * len(hosts), theirs["stderr"]
        for seen in (ours, theirs, preloaded):
            said = seen.pop("stderr")
            for worker in (value for key, value in seen.items() if key.startswith("worker")):
                assert worker.pop("was_forked") == (seen is preloaded and forks), said
                if not fixed_port:
                    del worker["env"]["MASTER_ADDR"], worker["env"]["MASTER_PORT"]
                if not same_command:
                    del worker["command"]
        assert "worker 0-0" in ours
        assert ours == theirs
        assert preloaded == theirs

    return both


CASES = {
    "defaults": "",
    "standalone, abbreviated": "--standal --nproc_per 2 --rol=chief --max-r 2 --monitor-interval 1",
    "redirects": f"{TWO} -r 3 --logs-specs default --event-log-handler null --start-method fork",
    "mixed streams": f"{TWO} --nproc-per-node 3 --redirects 0:1,1:2 -t 1:1,2:3",
    "tee and filters": f"{TWO} -t3 --role w --duplicate-stdout-filters r,,p,fig"
    " --duplicate_stderr_filters leek",
    "shown ranks": f"{TWO} --nproc_per_node=3 --local_ranks_filter 1,2 --tee 0:3,1:1",
    "no logs": "--nproc-per-node 2 --log_dir /dev/null --tee 3",
    "c10d": f"{TWO} --rdzv_backend c10d --rdzv_endpoint localhost:0 --rdzv_id j7"
    " --local-addr 127.0.0.1",
    "signals": "--signals-to-handle SIGTERM,SIGUSR1 --shutdown_timeout 3 --nnodes 1:1",
    "virtual local rank": "--nproc-per-node 2 --virtual-local-rank",
    "one for each cpu": "--nproc-per-node cpu",
}


@pytest.mark.parametrize("flags", CASES.values(), ids=CASES)
def test_flags(compare, host, flags):
    compare([host], [f"{flags} {SCRIPT}"])


def test_arguments_belong_to_the_script_and_are_templates(compare, host):
    arguments = ["--tee", "3", "-m", "${local_rank}", "x$local_rank.", "$local_ranks", "$$HOME"]
    arguments += ["${rank}", "${local_rank", "$", "", "two words", "é\n'\""]
    compare(
        [host],
        [["--nproc-per-node=2", "--master_port", "2999", SCRIPT, *arguments]],
        fixed_port=True,
    )


@pytest.mark.parametrize(
    "words", ["-m describe a", f"--no_python {sys.executable} {SCRIPT} $local_rank"]
)
def test_kinds_of_program(compare, host, words):
    compare([host], [words], forks="--no_python" not in words)


@pytest.mark.slow
def test_run_path(compare, host):
    compare([host], [f"--run-path --no-python {SCRIPT}"], same_command=False)


def test_variables_stand_for_flags(compare, host):
    env = {"PET_NPROC_PER_NODE": "2", "PET_MODULE": "1", "PET_TEE": "1", "PET_ROLE": "lost"}
    env |= {"PET_LOG_DIR": "logs", "PET_STANDALONE": "0", "OMP_NUM_THREADS": "3"}
    env |= {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}
    env |= {"TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": "<$role_name ${rank}/${local_rank} $x>"}
    compare([host], ["--role won describe"], env)


@pytest.mark.releases
def test_a_restart(compare, host):
    compare([host], [f"--max-restarts 2 --log-dir logs -r 3 {SCRIPT}"], {"FAIL_IN_ATTEMPT": "0"})


@pytest.mark.releases
@pytest.mark.slow
def test_roles_and_unequal_hosts(compare, lab):
    hosts = [lab.host(f"n{i}", Nic("eth0", f"10.20.0.{i + 1}/24", "lan")) for i in range(3)]
    common = "--nnodes 3 --rdzv-id j --rdzv-conf timeout=99"
    own = [
        "--role a --nproc-per-node 2 --master-addr 10.20.0.1",
        "--role b --node-rank 1 --rdzv-endpoint 10.20.0.1:29500",
        "--role a --node_rank 2 --nproc-per-node 3 --master_addr 10.20.0.1 --master-port 29500",
    ]
    compare(hosts, [f"{common} {flags} {SCRIPT}" for flags in own], fixed_port=True)


@pytest.mark.releases
def test_torchrun_has_no_flag_that_we_lack(host, python, rankwire):
    theirs = host.start(python, "-m", "torch.distributed.run", "--help").exits(0).stdout
    ours = host.start(rankwire, "run", "--help").exits(0).stdout
    flags = set(re.findall(r"\[(--[a-z-]+)", theirs.split("\n\n")[0]))
    assert len(flags) >= 20
    assert {flag for flag in flags if flag not in ours} <= {"--print-completion"}


def test_numa_binding_is_the_bind_option(run, host):
    """torchrun's own needs CUDA, so there is nothing to compare with here."""
    where = shell("grep Cpus_allowed_list /proc/self/status")
    ours = run(host, "--nproc-per-node 2 --bind cores", *where).exits(0).stdout.splitlines()
    theirs = run(host, "--nproc-per-node 2 --numa-binding exclusive", *where).exits(0)
    assert sorted(theirs.stdout.splitlines()) == sorted(ours)
