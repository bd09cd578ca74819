"""Real Slurm. Its GPUs are made up, and a topology file describes them."""

import json
import signal

import pytest
from lab import eventually

from .common import (
    ALL_REDUCE,
    EXAMPLES,
    PROVEN,
    REFUSED,
    assert_jobs_keep_apart,
    assert_summed,
    lines,
    listen,
    port_of,
    show,
)

WRAPPER = "export RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID WORLD_SIZE=$SLURM_NTASKS"


def after(prelude, *words):
    return "sh", "-c", f'{prelude}; exec "$@"', "sh", *words


@pytest.fixture
def srun(slurm):
    return lambda flags, *words, env=None: slurm.start("srun", *flags.split(), *words, env=env)


@pytest.fixture
def gpus(machine):
    return {"RANKWIRE_TOPOLOGY": machine()}


@pytest.mark.parametrize(
    ("flags", "places"),
    [
        ("-N2 --ntasks-per-node=2 -m block", ["alpha 0", "alpha 1", "bravo 0", "bravo 1"]),
        pytest.param(
            "-N2 -n3 --ntasks-per-node=2 -m cyclic",
            ["alpha 0", "bravo 0", "alpha 1"],
            marks=pytest.mark.slow,
        ),
        ("-N2 -n3", ["alpha 0", "alpha 1", "bravo 0"]),
    ],
    ids=["block", "cyclic", "uneven"],
)
def test_all_reduce(srun, rankwire, python, flags, places):
    assert_summed(srun(flags, rankwire, "exec", "--", python, ALL_REDUCE), places)


def test_all_reduce_with_a_gpu_for_each_task(srun, rankwire, python, gpus):
    job = srun("-N2 -n3 --gpus-per-task=1", rankwire, "exec", python, ALL_REDUCE, env=gpus)
    assert_summed(job, ["alpha 0", "alpha 0", "bravo 0"])
    assert job.stderr.count("can cost NVLink") == job.stderr.count("--gpu-bind=none") == 1


def test_all_reduce_under_a_nested_torchrun(srun, rankwire, python):
    torchrun = f"""exec {python} -m torch.distributed.run --nnodes 2 --node-rank $SLURM_NODEID \
        --master-addr 10.20.0.1 --no-python {rankwire} exec {python} {ALL_REDUCE}"""
    assert_summed(srun("-N2", "sh", "-c", torchrun), ["alpha 0", "bravo 0"])


def test_all_reduce_with_a_launcher_on_each_node(srun, rankwire, python):
    job = srun("-N2 --ntasks-per-node=1", rankwire, "run", ALL_REDUCE, env={"PYTHON_EXEC": python})
    assert lines(job) == ["SUM 0 alpha 0 3", "SUM 1 bravo 0 3"]


@pytest.mark.parametrize(
    ("flags", "ordinals"),
    [
        ("--gpus-per-task=1", "000"),
        ("--gpus-per-node=3", "012"),
        ("--gpus-per-task=1 --gpu-bind=none", "012"),
    ],
)
def test_local_rank_is_the_ordinal(srun, rankwire, gpus, flags, ordinals):
    job = srun(
        f"-N1 -n3 {flags}", rankwire, "exec", *show("RANK LOCAL_RANK RANKWIRE_DEVICE"), env=gpus
    )
    assert lines(job) == [f"{rank} {n} cuda:{n}" for rank, n in enumerate(ordinals)]
    assert ("can cost NVLink" in job.stderr) == (ordinals == "000")


def test_whoami_repeats_what_exec_decided(srun, rankwire, gpus):
    job = srun(
        "-N2 -n3 --gpus-per-task=1 -l", rankwire, "exec", rankwire, "whoami", "--json", env=gpus
    )
    own = [line[3:] for line in job.exits(0).stdout.splitlines() if line.startswith("1: ")]
    me = json.loads("".join(own))
    assert (me["launcher"], me["local_rank"], me["local_size"]) == ("slurm", 1, 2)
    assert (me["device"], me["pci"]) == ("cuda:0", "0000:20:00.0")


def test_rank_0_need_not_be_on_the_first_node(slurm, srun, rankwire):
    (slurm.folder / "order").write_text("bravo\nalpha\nbravo\n")
    names = show("RANK RANKWIRE_IFNAME MASTER_ADDR LOCAL_WORLD_SIZE")
    env = {"SLURM_HOSTFILE": str(slurm.folder / "order")}
    job = srun("-n3 -m arbitrary", rankwire, "exec", *names, env=env)
    assert lines(job) == ["0 ens5 10.20.0.2 2", "1 ens3 10.20.0.2 1", "2 ens5 10.20.0.2 2"]


@pytest.mark.parametrize(
    "wrapper", [":", WRAPPER, f"{WRAPPER} MASTER_ADDR=alpha"], ids=["plain", "wrapped", "master"]
)
def test_two_jobs_meet_on_the_same_hosts_at_once(srun, rankwire, wrapper, tmp_path):
    words = (rankwire, "exec", *show("TORCHELASTIC_RUN_ID MASTER_PORT"))
    assert_jobs_keep_apart(
        lambda prelude: srun("-N2", *after(f"{prelude}; {wrapper}", *words)),
        "SLURM_PROCID",
        tmp_path / "gate",
    )


@pytest.mark.parametrize(
    "prelude",
    [WRAPPER, f"{WRAPPER} WORLD_SIZE=8", "export RANK=0 LOCAL_RANK=0 WORLD_SIZE=1"],
    ids=["wrapped", "counted", "stale"],
)
def test_run_goes_by_the_step_whatever_rank_says(srun, rankwire, prelude):
    run = (rankwire, "run", "--no-python", "sh", "-c", "echo $$RANK/$$WORLD_SIZE")
    assert lines(srun("-N2", *after(prelude, *run))) == ["0/2", "1/2"]


@pytest.mark.parametrize("size", "12")
def test_exec_refuses_stale_numbers_by_name(srun, rankwire, size):
    stale = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": size}
    job = srun("-N2", rankwire, "exec", "echo", "started", env=stale)
    job.exits(REFUSED, f"RANK is 0 and WORLD_SIZE is {size}, but slurm started this as rank 1 of 2")
    assert (job.stdout, job.stderr.count("unset RANK")) == ("", 2)


def test_a_launcher_inside_the_tasks_numbers_the_ranks(srun, rankwire):
    job = "WORLD_SIZE=4 MASTER_ADDR=alpha RANK=$((2 * SLURM_PROCID + n)) LOCAL_RANK=$n"
    script = f"for n in 0 1; do {job} {rankwire} exec printenv RANK & done; wait"
    assert lines(srun("-N2", "sh", "-c", script)) == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("flags", "prelude", "blamed"),
    [
        ("--gpus-per-task=1", WRAPPER, "Slurm shows"),
        ("--gpus-per-node=2", "export CUDA_VISIBLE_DEVICES=$SLURM_LOCALID", "a mask, such as"),
        (
            "--gpus-per-node=2",
            f"{WRAPPER} LOCAL_RANK=0 CUDA_VISIBLE_DEVICES=$SLURM_LOCALID",
            "a mask, such as",
        ),
    ],
    ids=["wrapped", "masked", "both"],
)
def test_isolation_is_put_down_to_its_cause(srun, rankwire, gpus, flags, prelude, blamed):
    words = (rankwire, "exec", *show("RANK LOCAL_RANK RANKWIRE_DEVICE"))
    job = srun(f"-N2 -n3 {flags}", *after(prelude, *words), env=gpus)
    assert lines(job) == [f"{rank} 0 cuda:0" for rank in range(3)]
    assert job.stderr.count("warning") == job.stderr.count(f"warning: {blamed}") == 1


def test_ranks_that_never_arrive_are_named(srun, rankwire):
    script = f"[ $SLURM_NODEID = 1 ] || exec {rankwire} exec --join-timeout 2 echo started"
    job = srun("-N2 --ntasks-per-node=2", "sh", "-c", script)
    assert job.exits(REFUSED, "waiting for ranks 2-3 of 4, on bravo.").stdout == ""


def test_a_mask_in_the_script_is_caught(srun, rankwire, gpus):
    script = f"CUDA_VISIBLE_DEVICES=1 exec {rankwire} exec echo started"
    job = srun("-N2 -n3 --gpus-per-node=2", "sh", "-c", script, env=gpus)
    job.exits(REFUSED, "ranks 0-1 on alpha would share one device, 0000:20:00.0")
    assert job.stdout == ""


def test_a_wrong_world_size_is_caught(srun, rankwire):
    job = srun("-N2", rankwire, "exec", "true", env={"WORLD_SIZE": "16"})
    job.exits(REFUSED, "WORLD_SIZE is 16, but slurm started 2")


def test_run_refuses_what_does_not_fit_the_step(srun, rankwire):
    run = (rankwire, "run", "--no-python")
    srun("-N2 -n4", *run, "true").exits(2, "4 tasks on 2 nodes", "--ntasks-per-node=1")
    srun("-N2", *run, "--nnodes=3", "true").exits(2, "--nnodes is 3, but srun started this on 2")
    assert lines(srun("-N2", *run, "--standalone", "printenv", "WORLD_SIZE")) == ["1", "1"]


def test_run_falls_back_from_a_busy_port(slurm, srun, rankwire):
    job = srun("-N1", "printenv", "SLURM_JOB_ID").exits(0).stdout
    port = port_of(f"{int(job) + 1}.0")
    squatter = listen(slurm, port)
    ports = lines(srun("-N2", rankwire, "run", "--no-python", "printenv", "MASTER_PORT"))
    squatter.signal(signal.SIGKILL)
    assert ports == [str(20000 + (port - 20000 + 2503) % 9000)] * 2


def sbatch(slurm, *words, env=None):
    """Returns the job's output. Slurm's own --wait looks only every few seconds."""
    job = slurm.start("sbatch", "--parsable", *words, env=env).exits(0).stdout.strip()
    eventually(lambda: not slurm.start("squeue", "-h").exits(0).stdout, "the job's end")
    return (slurm.folder / f"slurm-{job}.out").read_text()


def test_a_script_that_forgot_srun_is_told(slurm, rankwire):
    output = sbatch(
        slurm, "-N2", "--wrap", f"{rankwire} run --no-python true; {rankwire} exec true"
    )
    assert "Slurm gave this job 2 nodes, but srun did not start this command" in output
    assert "Put srun before the command" in output


def test_the_example_script(slurm, rankwire, gpus):
    (slurm.folder / "rankwire").symlink_to(rankwire)
    (slurm.folder / "train.py").write_text(
        "import os; os.write(1, '{RANK} {RANKWIRE_DEVICE}\\n'.format(**os.environ).encode())"
    )
    env = gpus | {"PATH": f"{slurm.folder}:{slurm.env['PATH']}"}
    output = sbatch(slurm, EXAMPLES / "slurm/train.sbatch", env=env)
    assert f"8 ranks on 2 hosts, nccl; {PROVEN}" in output
    assert {f"{rank} cuda:{rank % 4}" for rank in range(8)} <= set(output.splitlines())
