"""Who started this process, and what it gets."""

import pytest


def variables(text):
    return dict(word.split("=", 1) for word in text.split())


TORCH = "RANK=6 WORLD_SIZE=8 LOCAL_RANK=2 LOCAL_WORLD_SIZE=4"
BATCH = "SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=8 SLURM_NODEID=0"
STEP = (
    "SLURM_PROCID=6 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=2 SLURM_NODEID=2 "
    "SLURM_STEP_TASKS_PER_NODE=2(x2),4"
)
ONE_TASK = f"{BATCH} SLURM_STEP_NUM_TASKS=1 SLURM_STEP_TASKS_PER_NODE=1"
OPENMPI = " ".join(
    f"OMPI_COMM_WORLD_{w}" for w in ("RANK=6", "SIZE=8", "LOCAL_RANK=2", "LOCAL_SIZE=4")
)
PMI = "PMI_RANK=6 PMI_SIZE=8"


@pytest.fixture
def host(hosts):
    return hosts["nvidia"]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ("", ("none", 0, 1, 0, 1, 0)),
        (BATCH, ("none", 0, 1, 0, 1, 0)),
        (f"{STEP} {PMI}", ("slurm", 6, 8, 2, 4, 2)),
        (f"{ONE_TASK} {OPENMPI}", ("openmpi", 6, 8, 2, 4, None)),
        (f"{ONE_TASK} {PMI} MPI_LOCALRANKID=2 MPI_LOCALNRANKS=4", ("hydra", 6, 8, 2, 4, None)),
        ("PMI_ID=6 MPI_LOCALRANKID=2 MPI_LOCALNRANKS=4", ("hydra", 6, None, 2, 4, None)),
        (
            "PALS_RANKID=6 PALS_LOCAL_RANKID=2 PALS_LOCAL_SIZE=4 PALS_NODEID=1",
            ("pals", 6, None, 2, 4, 1),
        ),
        (
            f"{ONE_TASK} {PMI} FLUX_TASK_RANK=6 FLUX_JOB_SIZE=8 FLUX_TASK_LOCAL_ID=2",
            ("flux", 6, 8, 2, None, None),
        ),
        (
            "JSM_NAMESPACE_RANK=6 JSM_NAMESPACE_SIZE=8 JSM_NAMESPACE_LOCAL_RANK=2",
            ("jsrun", 6, 8, 2, None, None),
        ),
        (f"{ONE_TASK} {TORCH} TORCHELASTIC_RUN_ID=a GROUP_RANK=1", ("torchrun", 6, 8, 2, 4, 1)),
        (
            f"{TORCH} TORCHELASTIC_RUN_ID=a RANKWIRE_LAUNCHER=rankwire",
            ("rankwire", 6, 8, 2, 4, None),
        ),
        (f"{ONE_TASK} {TORCH} RAY_JOB_ID=a NODE_RANK=1", ("ray", 6, 8, 2, 4, 1)),
        (f"{STEP} RAY_JOB_ID=a", ("ray", 0, 1, 0, 1, 0)),
        ("KUBERNETES_SERVICE_HOST=a RANK=3 WORLD_SIZE=4", ("kubeflow", 3, 4, 0, 1, 3)),
        ("PET_NNODES=4 PET_NODE_RANK=3", ("kubeflow", 3, 4, 0, 1, 3)),
        (OPENMPI.replace("OMPI", "MV2") + " PMI_ID=6", ("mvapich", 6, 8, 2, 4, None)),
        (OPENMPI.replace("OMPI", "MVP"), ("mvapich", 6, 8, 2, 4, None)),
        (OPENMPI.replace("OMPI_COMM_WORLD", "HOROVOD"), ("horovod", 6, 8, 2, 4, None)),
        (f"{ONE_TASK} {PMI} PMI_LOCAL_RANK=2 PMI_LOCAL_SIZE=4", ("pmi", 6, 8, 2, 4, None)),
        (f"{STEP} PMIX_RANK=6 PMIX_NAMESPACE=slurm.pmix.1.0", ("slurm", 6, 8, 2, 4, 2)),
        (f"{STEP} SLURM_JOB_ID=7 PALS_APID=7.0 PALS_RANKID=6", ("slurm", 6, 8, 2, 4, 2)),
        (f"{BATCH} SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=4000", ("none", 0, 1, 0, 1, 0)),
        (f"{STEP} SLURM_PTY_PORT=4000", ("slurm", 6, 8, 2, 4, 2)),
    ],
)
def test_the_innermost_launcher_wins(host, env, expected):
    me = host.json("whoami", **variables(env))
    fields = ("launcher", "rank", "world_size", "local_rank", "local_size", "node")
    assert tuple(map(me.get, fields)) == expected
    assert me["device"] == f"cuda:{me['local_rank']}"


@pytest.mark.parametrize(
    ("env", "size"),
    [(PMI, 8), ("RANK=6 WORLD_SIZE=8", 8), (f"{ONE_TASK} PMIX_RANK=6 PMIX_NAMESPACE=a", None)],
)
def test_a_local_rank_that_is_only_presumed_is_said_to_be(host, env, size):
    me = host.json("whoami", **variables(env))
    assert (me["rank"], me["world_size"], me["local_rank"]) == (6, size, None)
    assert me["device"] == "cuda:6"
    assert b"8 ranks to a host are assumed" in host.run("whoami", **variables(env)).stderr


@pytest.mark.parametrize(
    "name",
    ["ALPS_APP_PE", "PMI_RANK", "PMI_ID", "PMIX_RANK", "NEW_COMM_WORLD_RANK", "SLURM_PROCID"],
)
def test_a_launcher_that_cannot_be_read_is_no_world_of_one(host, name):
    assert f"{name} is 3" in host.refusal("whoami", **{name: 3})
    assert host.json("whoami", **{name: 0})["world_size"] == 1
    assert host.json("whoami", RANK=3, WORLD_SIZE=4, **{name: 3})["rank"] == 3


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (f"{TORCH} RANK=six", "RANK is 'six'"),
        (f"{TORCH} WORLD_SIZE=6", "rank 6 of only 6"),
        (f"{STEP} SLURM_STEP_TASKS_PER_NODE=2(x2", "no count for node 2"),
        (f"{TORCH} CUDA_VISIBLE_DEVICES=5", "4 ranks cannot be placed on 1 device"),
        (f"{STEP} SLURM_GPUS_ON_NODE=1 CUDA_VISIBLE_DEVICES=5", "4 ranks cannot be placed"),
    ],
)
def test_refusals(host, env, cause):
    assert cause in host.refusal("whoami", **variables(env))


def placement(rank):
    return rank["pci"], rank["cpus"], rank["nics"]


@pytest.mark.parametrize("vendor", ["nvidia", "intel"])
def test_separate_processes_agree_with_the_plan(hosts, vendor):
    host = hosts[vendor]
    ranks = host.json("plan")["ranks"]
    for n, planned in enumerate(ranks):
        shared = host.json("whoami", RANK=n, LOCAL_RANK=n, LOCAL_WORLD_SIZE=len(ranks))
        own = host.json("whoami", RAY_JOB_ID="a", CUDA_VISIBLE_DEVICES=n, ZE_AFFINITY_MASK=n)
        engine = host.json(f"whoami --tp 2 --dp-local-rank {n // 2} --replica-rank {n % 2}")
        assert placement(shared) == placement(own) == placement(engine) == placement(planned)
        assert (shared["ordinal"], own["ordinal"], engine["ordinal"]) == (n, 0, n)


@pytest.mark.parametrize(
    ("env", "bus", "warns"),
    [
        ("", "95", False),
        (TORCH, "34", False),
        (f"{STEP} SLURMD_TRES_BIND=gpu:per_task:2 CUDA_VISIBLE_DEVICES=4,5", "84", False),
        (f"{STEP} SLURM_GPUS_PER_TASK=1 CUDA_VISIBLE_DEVICES=1", "15", False),
        ("RAY_JOB_ID=a CUDA_VISIBLE_DEVICES=1", "15", False),
        ("RAY_JOB_ID=a CUDA_VISIBLE_DEVICES=2,3", "35", True),
        ("RAY_JOB_ID=a", "95", False),
        ("RAY_JOB_ID=a RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES=1", "95", False),
        (f"{OPENMPI} CUDA_VISIBLE_DEVICES=1", "15", True),
        (f"{TORCH} LOCAL_RANK=0 CUDA_VISIBLE_DEVICES=1", "15", True),
        ("CUDA_VISIBLE_DEVICES=2,3", "35", True),
    ],
)
def test_the_offset_is_applied_once(host, env, bus, warns):
    words = "whoami --tp 2 --dp-local-rank 3 --replica-rank 1"
    assert host.json(words, **variables(env))["pci"][5:7] == bus
    assert (b"own share" in host.run(words, **variables(env)).stderr) == warns


def test_an_engines_worker_must_fit(host):
    assert "on 8 devices" in host.refusal("whoami --tp 2 --dp-local-rank 4")
    assert "--replica-rank is 2" in host.refusal("whoami --tp 2 --replica-rank 2")


def test_text(host):
    lines = [line.split() for line in host.text("whoami", **variables(STEP)).splitlines()]
    for line in (["launcher", "slurm"], ["nics", "mlx5_1"], ["env", "RANKWIRE_DEVICE=cuda:2"]):
        assert line in lines


def test_an_assigned_device_outranks_the_local_rank(hosts):
    host, job = hosts["nvidia"], {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 8}
    planned = host.json("plan")["ranks"][6]
    masked = host.json("whoami --assigned-device 1", CUDA_VISIBLE_DEVICES="3,6", **job)
    assert (masked["device"], masked["bound"]) == ("cuda:1", None)
    assert all(masked[field] == planned[field] for field in ("pci", "cpus", "nics"))
    with_all_devices = host.json("whoami --assigned-device 6", LOCAL_WORLD_SIZE=8, **job)
    assert with_all_devices["bound"] == planned["bound"] is not None
    assert "was assigned device 8" in host.refusal("whoami --assigned-device 8")


@pytest.mark.parametrize("outer", [ONE_TASK, "KUBERNETES_SERVICE_HOST=k RANK=1 WORLD_SIZE=2"])
def test_an_engine_that_a_launcher_started_numbers_its_own_workers(host, outer):
    worker = "whoami --tp 2 --dp-local-rank 1 --replica-rank 1"
    assert host.json(worker, **variables(outer))["device"] == "cuda:3"


@pytest.mark.parametrize(
    ("env", "device"),
    [
        (f"{STEP} {TORCH} SLURMD_TRES_BIND=gpu:per_task:1 CUDA_VISIBLE_DEVICES=2", "cuda:0"),
        (f"{PMI} {TORCH} MPI_LOCALRANKID=2 CUDA_VISIBLE_DEVICES=2", "cuda:0"),
        (f"{STEP} SLURM_LOCALID=3 SLURM_GPU_BIND=closest CUDA_VISIBLE_DEVICES=2,3", "cuda:1"),
    ],
)
def test_masks_that_the_outer_launcher_made(host, env, device):
    assert host.json("whoami", **variables(env))["device"] == device


def test_a_ray_actor_outranks_the_mpirun_that_started_ray(host):
    assert host.json("whoami", **variables(f"{OPENMPI} RAY_JOB_ID=1"))["launcher"] == "ray"


def test_a_wrapper_that_changes_the_mask_changes_the_answer(host, rankwire):
    def asked(wrapper):
        words = "run --nproc-per-node 2 --local-ranks-filter 1 --no-python /usr/bin/env"
        return host.json(f"{words} {wrapper} {rankwire} whoami", GLOO_SOCKET_IFNAME="lo")["device"]

    assert (asked(""), asked("CUDA_VISIBLE_DEVICES=3")) == ("cuda:1", "cuda:0")


def test_nccl_conf_filters_the_nics_as_the_environment_does(host, tmp_path):
    (tmp_path / "conf").write_text("NCCL_IB_HCA==mlx5_1\n")
    nics = host.column("nics", "--nproc-per-node auto", NCCL_CONF_FILE=tmp_path / "conf")
    assert {nic for own in nics for nic in own} == {"mlx5_1"}
