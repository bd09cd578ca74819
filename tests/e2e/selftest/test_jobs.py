"""selftest's jobs, with the real PyTorch on the CPU."""

import os
import shutil
import signal

import pytest
from lab import eventually
from launchers.conftest import slurm  # noqa: F401

from .conftest import STAND_INS

PATIENT = "--timeout=600"  # Other tests share the processors.
WAYS = [
    "run",
    "status",
    "run --preload",
    "exec, under torchrun",
    "init(), under torchrun",
    "run --mask --bind=cores",
]

# Spoils all_reduce in a rank, once PyTorch is there.
HOOK = """
import os, sys
if "RANK" in os.environ and ({condition}):
    import torch.distributed as dist
    real = dist.all_reduce
    def all_reduce(tensor):
        {body}
    dist.all_reduce = all_reduce
"""


@pytest.fixture
def spoilt(host):
    def variables(condition, body):
        (host.folder / "sitecustomize.py").write_text(HOOK.format(condition=condition, body=body))
        return {"PYTHON_EXEC": os.environ["PYTHON"], "PYTHONPATH": host.folder}

    return variables


def test_all_of_it_whatever_is_set_for_the_users_own_job(selftest, installed, host):
    (host.folder / "tmp").mkdir()
    theirs = {"PET_NNODES": 4, "RANKWIRE_TP": 8, "RANKWIRE_EVENTS": "events", "RANK": 3}
    theirs["PYTHONSAFEPATH"] = 1
    outcome = selftest(
        0, PATIENT, PYTHON_EXEC=installed.python, TMPDIR=host.folder / "tmp", **theirs
    )
    assert outcome.subjects("passed") == ["PyTorch", "lscpu", *WAYS, "gloo"]
    assert outcome.subjects("unchecked") == ["all", "the vendor's tool", "between hosts"]
    outcome.has("collectives", WAYS[-1], "passed", "gloo, 2 ranks on cpu, bound as planned")
    outcome.has("hang", "gloo", "passed", "rank 1 was named, with the line")
    assert "\n9 passed, 0 failed, 3 unchecked, in " in outcome.process.stdout
    assert not list((host.folder / "tmp").iterdir())
    assert not (host.folder / "events").exists()
    assert host.is_left_empty()


@pytest.mark.slow
def test_the_users_own_files_are_not_taken_for_modules(selftest, host):
    (host.folder / "src/rankwire").mkdir(parents=True)
    (host.folder / "inspect.py").write_text("raise SystemExit('mine')")
    variables = {"PYTHON_EXEC": os.environ["PYTHON"], "PYTHONPATH": "src"}
    outcome = selftest(0, PATIENT, "--only=collectives", **variables)
    outcome.has("collectives", "exec, under torchrun", "passed")
    outcome.has("collectives", "init(), under torchrun", "unchecked", "no rankwire package")


@pytest.mark.slow
@pytest.mark.releases
def test_with_this_release_of_pytorch(selftest, python, package, torch_release):
    outcome = selftest(0, PATIENT, PYTHON_EXEC=python, **package)
    assert set(outcome.subjects("passed")) >= {*WAYS, "gloo"} - {"status"}
    if torch_release >= (2, 9):
        outcome.has("collectives", "status", "passed", "it saw 3 collectives")


@pytest.mark.slow
def test_a_fault_that_torchrun_alone_does_not_have(selftest, spoilt):
    variables = spoilt("'RANKWIRE_MONITOR' in os.environ", "real(tensor); tensor += 1")
    outcome = selftest(1, PATIENT, "--only=collectives", **variables)
    outcome.has("collectives", "run", "failed", "a wrong sum", "the fault is rankwire's")
    outcome.has("collectives", "exec, under torchrun", "passed")
    outcome.has("collectives", "init(), under torchrun", "unchecked", "no rankwire package")


@pytest.mark.slow
def test_a_fault_of_the_machine_with_a_secret_in_its_words(selftest, spoilt):
    variables = spoilt("True", "raise OSError('no way in with ' + os.environ['HUB_TOKEN'])")
    outcome = selftest(1, PATIENT, "--only=collectives", **variables, HUB_TOKEN="open-sesame")
    words = "in the all-reduce, raised OSError: no way in with (withheld)", "torchrun alone too"
    outcome.has("collectives", "run", "failed", *words)
    assert outcome.subjects("unfinished") == [way for way in WAYS[1:] if "init" not in way]
    assert "OSError" in outcome.checks["collectives", "run"]["output"]
    assert "sesame" not in str(outcome.report) + outcome.process.stdout + outcome.process.stderr


@pytest.mark.slow
def test_a_rank_that_is_not_where_it_was_planned(selftest, spoilt):
    variables = spoilt("os.sched_setaffinity(0, range(os.cpu_count()))", "pass")
    outcome = selftest(1, PATIENT, "--only=collectives", **variables)
    assert outcome.subjects("failed") == [WAYS[-1]]
    outcome.has("collectives", WAYS[-1], "failed", "rank 0 may use CPUs")


@pytest.mark.slow
def test_a_wrong_verdict_fails_it(selftest, spoilt):
    """Rank 0 stays away from the fourth all-reduce too, and waits for a transfer."""
    body = (
        "real.n = getattr(real, 'n', 0) + 1; real(tensor) if real.n < 4 else dist.recv(tensor, 1)"
    )
    outcome = selftest(1, PATIENT, "--only=hang", **spoilt("True", body))
    outcome.has("hang", "gloo", "failed", "the verdict has operation recv, not all_reduce")


@pytest.mark.slow
def test_a_slow_first_all_reduce_is_not_taken_for_the_hang(selftest, spoilt):
    pause = "__import__('time').sleep(8 * (dist.get_rank() == 0 and not hasattr(real, 'used')))"
    variables = spoilt("True", f"{pause}; real.used = True; real(tensor)")
    selftest(0, PATIENT, "--only=hang", **variables).has("hang", "gloo", "passed")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["run", "torchrun"])
def test_ctrl_c_in_a_job_leaves_a_report_and_no_process(rankwire, host, spoilt, way):
    condition = f"('RANKWIRE_MONITOR' in os.environ) == {way == 'run'}"
    env = spoilt(condition, "open('inside', 'w'); __import__('time').sleep(600)")
    words = "selftest", PATIENT, "--report=report.json"
    process = host.start(rankwire, *words, env={name: str(value) for name, value in env.items()})
    eventually((host.folder / "inside").exists, "a rank in its all-reduce", 300)
    process.signal(signal.SIGINT)
    process.exits(130, "the report is in report.json")
    assert "SIGINT came" in (host.folder / "report.json").read_text()
    assert host.is_left_empty()


@pytest.mark.slow
def test_in_a_step_of_slurm_each_host_tests_itself(installed, slurm):  # noqa: F811
    words = installed.command, "selftest", PATIENT, "--only=collectives"
    step = slurm.start("srun", "-N2", "--ntasks-per-node=1", *words)
    step.popen.wait(700)
    assert step.exits(0).stdout.count("6 passed, 0 failed, 1 unchecked") == 2


@pytest.fixture
def on_gpus(machine, installed, host):
    def variables(*buses):
        shutil.copy(STAND_INS / "gpus_on_cpu.py", host.folder / "sitecustomize.py")
        real = {"PYTHON_EXEC": installed.python, "PYTHONPATH": host.folder}
        made_up = machine("cuda", buses)
        allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))))  # Binding is real.
        status = made_up["RANKWIRE_SYSROOT"] / "proc/self/status"
        status.write_text(f"Cpus_allowed_list:\t{allowed}\n")
        return made_up | real

    return variables


@pytest.mark.slow
def test_the_jobs_take_the_gpus(selftest, on_gpus):
    outcome = selftest(0, PATIENT, "--only=collectives,hang", **on_gpus("14", "35", "9a"))
    assert outcome.subjects("passed") == [*WAYS, "nccl"]
    outcome.has("collectives", "run", "passed", "nccl, 3 ranks on cuda")
    outcome.has("collectives", WAYS[-1], "passed", "nccl, 2 ranks on cuda")


@pytest.mark.slow
def test_with_one_gpu_the_hang_is_on_the_cpu(selftest, on_gpus):
    outcome = selftest(0, PATIENT, "--only=collectives,hang", **on_gpus("14"))
    assert outcome.subjects("passed") == [*WAYS, "gloo"]
    assert outcome.subjects("unchecked") == ["between devices", "between hosts", "nccl"]


@pytest.mark.slow
def test_so_it_is_where_no_recorder_would_show_a_wait_for_a_gpu(selftest, on_gpus):
    outcome = selftest(0, PATIENT, "--only=hang", **on_gpus("14", "35"), TORCH_FR_BUFFER_SIZE=0)
    outcome.has("hang", "nccl", "unchecked", "recorder is off").has("hang", "gloo", "passed")


@pytest.mark.slow
def test_a_recorder_that_is_on_but_that_rankwire_cannot_read(selftest, on_gpus):
    outcome = selftest(1, PATIENT, "--only=hang", **on_gpus("14", "35"), STAND_IN="format")
    outcome.has("hang", "nccl", "failed", "cannot read nccl's flight recorder, which is on")


@pytest.mark.slow
def test_a_rank_that_is_not_told_its_device(selftest, spoilt):
    variables = spoilt("not os.environ.pop('RANKWIRE_DEVICE', 'none')", "pass")
    outcome = selftest(1, PATIENT, "--only=collectives", **variables)
    outcome.has("collectives", "exec, under torchrun", "failed", "RANKWIRE_DEVICE", "rankwire's")


@pytest.mark.slow
def test_a_rank_on_another_gpu_than_planned(selftest, on_gpus):
    outcome = selftest(1, PATIENT, "--only=collectives", **on_gpus("14", "35"), STAND_IN="ranks")
    outcome.has("collectives", "run", "failed", "rank 0 ran on 0000:35:00", "not 0000:14:00")
