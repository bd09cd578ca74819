"""Hosts whose kernel tells little or nothing of the GPUs. test_gvisor.py has a real one."""

import json
import os
import shutil
import subprocess

import pytest

from . import trees
from .conftest import Host

# gVisor keeps the host's minor numbers.
GVISOR, WSL = "nvidiactl nvidia-uvm nvidia2 nvidia5 nvidia7", "dxg"
BUSES = [f"0000:{number}0:00.0" for number in "123"]
UUIDS = [f"GPU-{number}0000000-0000-0000-0000-0000000000ab" for number in "123"]
UNKNOWN = [None] * 3
ALL = ["cuda:0", "cuda:1", "cuda:2"]
MASK = "CUDA_VISIBLE_DEVICES"


@pytest.fixture
def sandbox(rankwire, tmp_path):
    return lambda devices=GVISOR: Host(rankwire, trees.Sandbox(tmp_path / "sandbox", devices))


@pytest.fixture(scope="session")
def having(drivers):
    def variables(libraries, **more):
        return {"LD_LIBRARY_PATH": ":".join(str(drivers[n]) for n in libraries.split()), **more}

    return variables


def fields(plan, *names):
    return [[rank[name] for rank in plan["ranks"]] for name in names]


@pytest.mark.parametrize("devices", [GVISOR, WSL], ids=["gvisor", "wsl"])
@pytest.mark.parametrize(
    ("libraries", "refusals", "buses", "uuids"),
    [
        ("nvml cuda", {"CUDA_REFUSES": "hang"}, BUSES, UUIDS),
        ("nvml cuda", {"NVML_REFUSES": "pci mig links", "CUDA_REFUSES": "hang"}, UNKNOWN, UUIDS),
        ("nvml", {"NVML_REFUSES": "uuid"}, BUSES, UNKNOWN),
        ("nvml", {"NVML_REFUSES": "pci uuid name"}, UNKNOWN, UNKNOWN),
        ("nvml cuda", {"NVML_REFUSES": "init"}, BUSES, UUIDS),
        ("cuda", {}, BUSES, UUIDS),
        ("cuda", {"CUDA_REFUSES": "pci uuid"}, UNKNOWN, UNKNOWN),
    ],
)
def test_the_libraries_tell_what_they_can(
    sandbox, having, devices, libraries, refusals, buses, uuids
):
    host, variables = sandbox(devices), having(libraries, **refusals)
    for count in ("gpu", "auto"):
        plan = host.json(f"plan --nproc-per-node {count}", **variables)
        assert fields(plan, "device", "pci", "uuid") == [ALL, buses, uuids]
        assert fields(plan, "numa", "bound", "backend") == [UNKNOWN, UNKNOWN, ["nccl"] * 3]
        assert not plan["warnings"]
    saved = host.text("topo --json", **variables)
    assert host.json("plan --topology -", stdin=saved) == plan
    assert host.column("uuid", **variables, **{MASK: "2,0"}) == [uuids[2], uuids[0]]
    rank = host.json("whoami", RANK=1, LOCAL_RANK=1, WORLD_SIZE=3, **variables)
    assert (rank["device"], rank["pci"]) == ("cuda:1", buses[1])


@pytest.mark.parametrize("refused", ["uuid", "uuid pci", "init"])
def test_cuda_resolves_a_mask_that_nvml_cannot(sandbox, having, refused):
    variables = having("nvml cuda", NVML_REFUSES=refused, **{MASK: f"{UUIDS[2]},GPU-10"})
    assert sandbox().buses("--nproc-per-node gpu", **variables) == "30 10"


def test_cuda_finds_a_mig_instance_that_nvml_does_not_show(sandbox, having):
    instance = "MIG-ee000000-0000-0000-0000-0000000000ab"
    plan = sandbox().json("plan", **having("nvml cuda", NVML_REFUSES="mig", **{MASK: instance}))
    assert fields(plan, "device", "pci", "uuid") == [["cuda:0"], BUSES[2:], [instance]]


@pytest.mark.parametrize(
    ("refused", "islands"), [("", [0] * 3), ("links", UNKNOWN), ("pci", UNKNOWN)]
)
def test_links_that_are_not_told_are_unknown(sandbox, having, refused, islands):
    machine = sandbox().json("topo", **having("nvml", NVML_REFUSES=refused))
    assert [device["island"] for device in machine["devices"]] == islands
    assert not machine["warnings"]


@pytest.mark.parametrize(
    ("devices", "folder"), [(GVISOR, "usr/local/nvidia/lib64"), (WSL, "usr/lib/wsl/lib")]
)
def test_libraries_that_pytorch_would_not_find_are_pointed_out(sandbox, devices, folder):
    host = sandbox(devices)
    if host.json("topo")["devices"]:
        pytest.skip("this machine has a real driver")
    assert bool(host.warnings()) == (devices == GVISOR)  # WSL has /dev/dxg for any display
    host.tree.write(f"{folder}/libcuda.so.1")
    assert host.column("device") == ["cpu"] * 16
    assert f"add /{folder} to LD_LIBRARY_PATH" in host.warnings()


def test_a_driver_that_refuses_everything_leaves_the_cpu(sandbox, having):
    host, variables = sandbox(), having("nvml cuda", NVML_REFUSES="init", CUDA_REFUSES="init")
    assert host.column("device", **variables) == ["cpu"] * 16
    assert "nvml did not help: Unknown Error" in host.warnings(**variables)
    assert "no NVIDIA device is visible" in host.refusal("plan --nproc-per-node gpu", **variables)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["nvml", "cuda"])
def test_a_library_that_hangs_stops_only_a_job_that_counts_devices(
    host, rankwire, sandbox, having, library
):
    env = having(library, RANKWIRE_PROBE_TIMEOUT="1", **{f"{library.upper()}_REFUSES": "hang"})
    env["RANKWIRE_SYSROOT"] = str(sandbox().tree.root)
    for count, status in (("2", 0), ("gpu", 125)):
        job = host.start(rankwire, "run", "--nproc-per-node", count, "--no-python", "true", env=env)
        job.exits(status, "RANKWIRE_PROBE_TIMEOUT")


@pytest.mark.slow
@pytest.mark.parametrize("mask", [None, "1", "2,0", "0,7,1", "GPU-30,GPU-10"])
def test_the_count_is_pytorchs(sandbox, having, python, mask):
    variables = having("nvml", NVML_REFUSES="pci mig links", **({MASK: mask} if mask else {}))
    ask = "import torch; print(torch.cuda._device_count_nvml())"
    theirs = int(subprocess.check_output([python, "-c", ask], env=variables, timeout=120))
    assert len(sandbox().column("device", "--nproc-per-node gpu", **variables)) == theirs


def test_the_kernel_has_the_address_that_nvml_withholds(bare, having):
    for number, (bus, uuid) in enumerate(zip(BUSES, UUIDS, strict=True)):
        bare.tree.nvidia(bus, number // 2, uuid=uuid)
    (bare.tree.root / "dev/nvidiactl").unlink()
    machine = bare.json("topo", **having("nvml", NVML_REFUSES="pci"))
    found = [(device["pci"], device["numa"]) for device in machine["devices"]]
    assert found == list(zip(BUSES, [0, 0, 1], strict=True))


def test_cards_that_the_kernel_only_lists_are_counted_by_cuda(bare, having):
    for bus in [*BUSES, "0000:40:00.0"]:
        bare.tree.nvidia(bus, 0)
        bare.tree.write(f"proc/driver/nvidia/gpus/{bus}/information")
    assert bare.column("pci", **having("cuda")) == BUSES
    assert "CUDA does not offer it" in bare.text("topo", **having("cuda"))


@pytest.mark.parametrize(
    "missing", ["sys/bus", "sys/devices/system", "sys/devices", "proc/self", "proc/driver"]
)
def test_any_part_of_the_kernels_files_may_be_missing(bare, having, missing):
    for bus in BUSES:
        bare.tree.nvidia(bus, 1)
    shutil.rmtree(bare.tree.root / missing)
    plan = bare.json("plan", **having("nvml"))
    numa = UNKNOWN if missing in ("sys/bus", "sys/devices") else [1] * 3
    assert fields(plan, "device", "pci", "numa") == [ALL, BUSES, numa]


def test_a_microvm_has_one_gpu_on_no_node(rankwire, tmp_path):
    host = Host(rankwire, trees.Tree(tmp_path / "root", sockets=1, nodes=1, cores=8))
    host.tree.nvidia("0000:00:05.0", -1)
    plan = host.json("plan")
    assert fields(plan, "device", "cpus") == [["cuda:0"], ["0-15"]]
    assert not plan["warnings"]


def test_rocr_lists_amds_gpus_under_wsl(sandbox, having):
    host = sandbox(WSL)
    plan = host.json("plan --nproc-per-node gpu", **having("hsa"))
    assert fields(plan, "vendor", "pci", "uuid") == [
        ["amd", "amd"],
        ["0001:c1:00.0", None],
        ["GPU-00000000000000ab", None],
    ]
    assert host.column("pci", **having("hsa", ROCR_VISIBLE_DEVICES="1")) == [None]
    assert not host.warnings(**having("hsa", STAND_IN="fail"))


def test_kfd_without_its_topology_is_of_no_use(sandbox, having):
    host, variables = sandbox("kfd dri/renderD128"), having("hsa", STAND_IN="fail")
    assert host.column("device", **variables) == ["cpu"] * 16
    assert "mount the host's /sys" in host.warnings(**variables)


@pytest.mark.parametrize("devices", ["dri/renderD129", WSL])
def test_level_zero_lists_intels_gpus(sandbox, stand_ins, devices):
    assert sandbox(devices).column("tile", "--nproc-per-node xpu", LD_LIBRARY_PATH=stand_ins) == [
        0,
        1,
        2,
        3,
    ]


@pytest.mark.parametrize(("devices", "libraries"), [(GVISOR, "nvml"), (WSL, "hsa")])
def test_doctor_says_what_it_cannot_see(host, rankwire, sandbox, having, devices, libraries):
    env = having(libraries, RANKWIRE_SYSROOT=str(sandbox(devices).tree.root))
    doctor = host.start(rankwire, "doctor", "--json", env=env | {"PYTHON_EXEC": "/bin/false"})
    doctor.wait()
    report = json.loads(doctor.stdout)
    severities = {finding["id"]: finding["severity"] for finding in report["findings"]}
    assert severities["pci-unseen"] == severities["device-held"] == "unchecked"
    assert not {"discovery-incomplete", "device-hidden", "driver-missing"} & severities.keys()
    assert report["hosts"][0]["driver"] is None


def test_ranks_whose_gpus_have_no_address_are_told_apart(host, rankwire, sandbox, having):
    env = having("nvml", NVML_REFUSES="pci", RANKWIRE_SYSROOT=str(sandbox().tree.root))
    run = [rankwire, "run", "--nproc-per-node", "gpu", "--no-python", "printenv", "RANKWIRE_DEVICE"]
    assert sorted(host.start(*run, env=env).exits(0).stdout.split()) == ALL
    env |= {"WORLD_SIZE": "2", "MASTER_ADDR": "localhost", "MASTER_PORT": "29500"}
    for masks, status, said in (("02", 0, ""), ("11", 125, f"share one device, {UUIDS[1]}")):
        ranks = [
            host.start(rankwire, "exec", "true", env=env | {"RANK": str(rank), MASK: mask})
            for rank, mask in enumerate(masks)
        ]
        for rank in ranks:
            rank.exits(status, said)


def hide(host, folder):
    host.start("mount", "-t", "tmpfs", "none", folder).exits(0)


def test_without_sys_the_cpus_are_those_of_the_affinity(host, rankwire):
    hide(host, "/sys")
    # A virtual machine's status also lists the CPUs that could be plugged in later.
    (host.folder / "status").write_text("Cpus_allowed_list:\t0-239\n")
    script = f"mount --bind status /proc/$$/status; exec {rankwire} plan --json --accelerator cpu"
    plan = json.loads(host.start("sh", "-ec", script).exits(0).stdout)
    assert len(plan["ranks"]) == len(os.sched_getaffinity(0))


def test_sys_may_be_closed_to_the_user(host, rankwire, sandbox, having):
    root = sandbox().tree.root
    host.start("mount", "-t", "tmpfs", "-o", "mode=0", "none", root / "sys").exits(0)
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    host.start(*as_user, "ls", root / "sys").exits(2, "Permission denied")
    env = having("nvml", RANKWIRE_SYSROOT=str(root))
    plan = json.loads(host.start(*as_user, rankwire, "plan", "--json", env=env).exits(0).stdout)
    assert fields(plan, "device", "pci", "numa") == [ALL, BUSES, UNKNOWN]


@pytest.mark.unsanitized
def test_without_proc_a_job_runs_and_leaves_nothing(host, rankwire, sandbox, having):
    hide(host, "/sys")
    hide(host, "/proc")
    env = having("nvml", RANKWIRE_SYSROOT=str(sandbox().tree.root))
    script = "echo $RANKWIRE_DEVICE; sleep 600 & wait"
    run = [rankwire, "run", "--nproc-per-node", "gpu", "--shutdown-timeout", "0", "--no-python"]
    job = host.start(*run, "sh", "-c", script, env=env).prints("cuda:", 3)
    host.start(rankwire, "status").exits(125, "Mount /proc")
    job.popen.kill()
    host.start(*run, "sh", "-c", "trap '' TERM; sleep 600 & exit 3", env=env).exits(3)
    assert host.is_left_empty()
