"""selftest's comparison of devices, on stand-ins for the runtimes that tell the truth or lie."""

import os
import re
import shutil

import pytest

from .conftest import BUSES, uuid_of

DEVICES, BOTH = "--only=devices", "--only=devices,masks"


@pytest.mark.parametrize(
    ("build", "runtime", "fields", "least"),
    [
        ("cuda", "CUDA", "3 devices, with the same order, UUID and PCI address", 14),
        pytest.param("hip", "PyTorch", "order, UUID and PCI", 25, marks=pytest.mark.slow),
        pytest.param("xpu", "PyTorch", "order, PCI address and tile", 12, marks=pytest.mark.slow),
    ],
)
def test_a_runtime_that_agrees_under_every_mask(selftest, machine, build, runtime, fields, least):
    outcome = selftest(0, BOTH, **machine(build)).has("devices", runtime, "passed", fields)
    assert len(outcome.subjects("passed")) == len(outcome.checks) > least
    assert outcome.report["result"] == "passed"
    assert f" in RANKWIRE_SYSROOT={outcome.report['machine']['sysroot']}" in outcome.process.stdout


@pytest.mark.parametrize(
    ("build", "lie", "words"),
    [
        ("cuda", "order", ["the order differs: device 0 is 0000:14:00", "but 0000:9a:00"]),
        ("cuda", "uuid", ["the identity differs: device 1", uuid_of("ee")[4:]]),
        ("cuda", "address", ["the identity differs: device 0", "0000:ee:00"]),
        ("cuda", "count", ["rankwire finds 3 devices, but CUDA 2"]),
        ("hip", "order", ["the order differs", f"0000:9a:00 9aab{0:012}"]),
        ("xpu", "order", ["the order differs", "0000:9a:00 tile 0"]),
    ],
)
def test_a_driver_that_lies_fails_it(selftest, machine, build, lie, words):
    outcome = selftest(1, DEVICES, **machine(build), STAND_IN=lie)
    outcome.has("devices", "CUDA" if build == "cuda" else "PyTorch", "failed", *words)
    assert outcome.report["result"] == "failed"
    assert re.search(r"^FAILED +devices", outcome.process.stdout, re.M)


@pytest.mark.slow
def test_beside_the_real_pytorch_which_cannot_use_a_stand_in(selftest, machine):
    real = machine("cuda") | {"PYTHON_EXEC": os.environ["PYTHON"], "PYTHONPATH": ""}
    selftest(1, DEVICES, **real, STAND_IN="order").has("devices", "CUDA", "failed", "order")
    outcome = selftest(125, "--only=devices,hang", "--timeout=600", **real)
    outcome.has("devices", "CUDA", "passed").has("devices", "PyTorch", "unfinished", "on the CPU")
    outcome.has("hang", "gloo", "passed")


def test_a_driver_that_reads_only_some_masks_otherwise(selftest, machine):
    outcome = selftest(1, BOTH, **machine("cuda"), STAND_IN="sorted")
    reordering = "2,0", f"{uuid_of('9a')},{uuid_of('14')}"
    assert outcome.subjects("failed") == [f"CUDA_VISIBLE_DEVICES={mask}" for mask in reordering]


def test_unlike_gpus_in_cudas_own_order_get_the_remedy(selftest, machine):
    variables = machine("cuda")
    (variables["RANKWIRE_SYSROOT"] / "sys/bus/pci/devices/0000:14:00.0/device").write_text("0x1fb2")
    outcome = selftest(1, DEVICES, **variables, STAND_IN="order")
    outcome.has("devices", "CUDA", "failed", "set CUDA_DEVICE_ORDER=PCI_BUS_ID")


def test_the_kernel_that_lies_fails_it_too(selftest, machine):
    variables = machine("cuda")
    file = variables["RANKWIRE_SYSROOT"] / "proc/driver/nvidia/gpus/0000:35:00.0/information"
    file.write_text(file.read_text().replace("GPU-35", "GPU-53"))
    selftest(1, DEVICES, **variables).has("devices", "CUDA", "failed", "identity differs: device 1")


def test_devices_that_rankwire_misses(selftest, machine):
    variables = machine("cuda", buses=()) | {"GPUS": "14"}
    selftest(1, BOTH, **variables).has("devices", "CUDA", "failed", "no device, but CUDA 1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "mask"),
    [
        ("cuda", "CUDA_VISIBLE_DEVICES=2,1"),
        ("cuda", f"CUDA_VISIBLE_DEVICES={uuid_of('35')}"),
        ("hip", "ROCR_VISIBLE_DEVICES=1,2"),
        ("hip", "HIP_VISIBLE_DEVICES=2"),
        ("xpu", "ZE_AFFINITY_MASK=3,4"),
        ("xpu", "ONEAPI_DEVICE_SELECTOR=level_zero:5"),
    ],
)
def test_a_device_that_the_inherited_mask_hides_is_never_shown(
    selftest, machine, tmp_path, stand_ins, build, mask
):
    """A hook in every Python notes the answers that runtime.py is about to write."""
    (tmp_path / "sitecustomize.py").write_text(
        "import atexit, sys\n"
        f"note = lambda: print(open(sys.argv[3]).read(), file=open('{tmp_path}/seen', 'a'))\n"
        "atexit.register(lambda: sys.argv[1] == 'runtime' and note())\n"
    )
    variables = machine(build) | dict([mask.split("=")]) | {"PYTHONPATH": f"{tmp_path}:{stand_ins}"}
    outcome = selftest(0, BOTH, **variables)
    seen = (tmp_path / "seen").read_text()
    assert len(outcome.subjects("passed")) >= 5
    assert seen.count('"pci": "0000:') >= 5
    assert f"0000:{BUSES[0]}:00" not in seen


def test_one_device_in_a_sandbox_without_sysfs_or_the_drivers_files(selftest, machine, nvml):
    variables = machine("cuda", buses=["14"])
    for folder in "sys", "proc":
        shutil.rmtree(variables["RANKWIRE_SYSROOT"] / folder)
        (variables["RANKWIRE_SYSROOT"] / folder).mkdir()
    variables["LD_LIBRARY_PATH"] = f"{nvml}:{variables['LD_LIBRARY_PATH']}"
    outcome = selftest(0, "--only=devices,masks,topology", **variables)
    outcome.has("devices", "CUDA", "passed", "1 device, with the same UUID and PCI address")
    assert outcome.subjects("unchecked") == ["masks that reorder", "lscpu", "nvidia-smi topo -m"]


def test_what_an_old_pytorch_does_not_tell_is_unchecked(selftest, machine):
    outcome = selftest(0, DEVICES, **machine("cuda"), STAND_IN="old")
    outcome.has("devices", "CUDA", "passed").has("devices", "PyTorch", "unchecked", "no UUID")


def test_a_driver_that_does_not_start_is_no_pass(selftest, machine):
    outcome = selftest(125, BOTH, **machine("cuda"), STAND_IN="mismatch")
    outcome.has("devices", "CUDA", "unfinished", "803 CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")
    assert not outcome.subjects("failed") + outcome.subjects("passed")


def test_a_mask_that_asks_for_no_device(selftest, machine):
    outcome = selftest(0, BOTH, **machine("cuda"), CUDA_VISIBLE_DEVICES="-1")
    outcome.has("devices", "PyTorch", "passed", "no device").has("masks", "all", "unchecked")
    assert outcome.report["machine"]["variables"] == {"CUDA_VISIBLE_DEVICES": "-1"}
