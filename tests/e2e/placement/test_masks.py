"""Each vendor's mask grammar, and how masks stack."""

import pytest

CUDA, ROCR, HIP = (f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "ROCR", "HIP"))
ZE, SELECTOR, HIERARCHY = "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR", "ZE_FLAT_DEVICE_HIERARCHY"
CARDS = {HIERARCHY: "COMPOSITE"}

LEFT = [
    ("nvidia", {CUDA: "7,0,2"}, "95 14 34"),
    ("nvidia", {CUDA: " 1 , 2x,8,3"}, "15 34"),
    ("nvidia", {CUDA: "0,-1,1"}, "14"),
    ("nvidia", {CUDA: "GPU-95,GPU-14aa-bb,GPU-3,GPU-15"}, "95 14"),
    ("nvidia", {CUDA: "GPU-95,0"}, "95"),
    ("nvidia", {CUDA: "0,GPU-95"}, "14"),
    ("nvidia", {CUDA: "1", ROCR: "", ZE: "junk", "NVIDIA_VISIBLE_DEVICES": "none"}, "15"),
    ("amd", {ROCR: "0x3,00,9,1"}, "21 c1"),
    ("amd", {ROCR: "1,1,2"}, "11"),
    ("amd", {ROCR: "1,2x"}, "11"),
    ("amd", {ROCR: "gpu-D1AB,0"}, "d1 c1"),
    ("amd", {HIP: "1,1,2"}, "11 d1"),
    ("amd", {HIP: "1,02"}, "11"),
    ("amd", {HIP: "1, 2"}, "11"),
    ("amd", {HIP: "GPU-d1,GPU-C1"}, "d1"),
    ("amd", {ROCR: "3,2", HIP: "1", CUDA: "0"}, "d1"),
    ("amd", {ROCR: "3,2", CUDA: "0", "GPU_DEVICE_ORDINAL": "1"}, "21"),
    ("intel", {ZE: "3,99,0,3"}, "18/0 42/1"),
    ("intel", {ZE: "0x2,0.1", HIERARCHY: "COMBINED"}, "42/0"),
    ("intel", {ZE: "1", HIERARCHY: "composite"}, "18/1"),
    ("intel", {ZE: "default", **CARDS}, "18 42 6c 18 42 6c"),
    ("intel", {ZE: "2.1,0.0,0.1,1.7", **CARDS}, "18 6c/1"),
    ("intel", {ZE: "2,3,4", SELECTOR: "opencl:0;LEVEL_ZERO:1,2"}, "42/1 6c/0"),
    ("intel", {ZE: "2,3,4", SELECTOR: "!*:1"}, "42/0 6c/0"),
    ("intel", {ZE: "2,3", SELECTOR: "*:gpu;!level_zero:0"}, "42/1"),
    ("intel", {SELECTOR: "level_zero:0.*,1.1,2", **CARDS}, "18/0 18/1 42/1 6c"),
]


@pytest.mark.parametrize(("vendor", "masks", "left"), LEFT)
def test_what_a_mask_leaves(hosts, vendor, masks, left):
    assert hosts[vendor].buses(**masks) == left


@pytest.mark.parametrize(("vendor", "masks", "left"), LEFT)
def test_a_narrowed_mask_leaves_just_that_ranks_device(hosts, vendor, masks, left):
    envs = hosts[vendor].column("env", "--mask", **masks)
    assert " ".join(hosts[vendor].buses(**masks | env) for env in envs) == left


@pytest.mark.parametrize(
    ("vendor", "masks"),
    [
        ("nvidia", {CUDA: ""}),
        ("nvidia", {CUDA: "-1"}),
        ("nvidia", {CUDA: "NoDevFiles"}),
        ("amd", {HIP: "", CUDA: "0"}),
        ("amd", {ROCR: "-1"}),
        ("intel", {ZE: "-1"}),
        ("intel", {SELECTOR: "level_zero:"}),
    ],
)
def test_asking_for_no_device_means_the_cpu(hosts, vendor, masks):
    assert hosts[vendor].column("backend", "--nproc-per-node 1", **masks) == ["gloo"]


@pytest.mark.parametrize(
    ("vendor", "masks", "cause"),
    [
        ("nvidia", {CUDA: "8"}, "CUDA_VISIBLE_DEVICES=8 leaves 0 of 8"),
        ("nvidia", {CUDA: "0,1,0"}, "twice"),
        ("nvidia", {CUDA: "\033[2J"}, "=\\x1b[2J leaves"),
        ("amd", {ROCR: "2,3", CUDA: "2,3"}, "counts from 0"),
        ("intel", {ZE: "0.0"}, "COMPOSITE"),
        ("intel", {ZE: "all"}, "'all'"),
        ("intel", {SELECTOR: "level_zero:gpu:0"}, "SYCL fails"),
    ],
)
def test_hiding_every_device_by_mistake_is_refused(hosts, vendor, masks, cause):
    assert cause in hosts[vendor].refusal("plan", **masks)


@pytest.mark.parametrize(
    ("vendor", "masks", "left", "ignored", "why"),
    [
        ("nvidia", {CUDA: "0-3"}, "14", "-3", "write a range out"),
        ("nvidia", {CUDA: "0 1 2"}, "14", " 1 2", "only the number"),
        ("nvidia", {CUDA: "0,8,1"}, "14", "8,1", "the list ends"),
        ("nvidia", {CUDA: "0,,1"}, "14", ",1", "the list ends"),
        ("nvidia", {CUDA: "0,GPU-95"}, "14", "GPU-95", "numbers or of UUIDs"),
        ("nvidia", {CUDA: "GPU-14,GPU-9"}, "14", "GPU-9", "the list ends"),
        ("amd", {ROCR: "0,1-3"}, "c1", "1-3", "write a range out"),
        ("amd", {ROCR: "1,1,2"}, "11", "1,2", "repeated"),
        ("amd", {HIP: "1, 2"}, "11", " 2", "the list ends"),
        ("amd", {HIP: "1,1,2"}, "11 d1", "1", "repeats"),
        ("amd", {HIP: "1", CUDA: "2,3"}, "11", "2,3", HIP),
        ("amd", {ROCR: "1,2", CUDA: "1,2"}, "d1", "2", "the list ends"),
        ("intel", {ZE: "0-3"}, "18/0", "-3", "write a range out"),
        ("intel", {ZE: "12,1"}, "18/1", "12", "names no device"),
        ("intel", {ZE: "0,1.1"}, "18/0", "1.1", "COMPOSITE"),
        ("intel", {ZE: "0,1.2", **CARDS}, "18", "1.2", "names no device"),
        ("intel", {SELECTOR: "level_zero:0-3"}, "18/0", "-3", "write a range out"),
        ("intel", {ZE: "2,3", SELECTOR: "level_zero:1,2"}, "42/1", "2", "names no device"),
    ],
)
def test_the_ignored_part_of_a_mask_is_named(hosts, vendor, masks, left, ignored, why):
    assert hosts[vendor].buses(**masks) == left
    [warning] = hosts[vendor].json("plan", **masks)["warnings"]
    assert f"'{ignored}' is ignored" in warning
    assert why in warning


@pytest.mark.parametrize(
    ("vendor", "masks"),
    [
        ("nvidia", {CUDA: "1, 0 ,"}),
        ("nvidia", {CUDA: "-1"}),
        ("amd", {ROCR: "1,2,", HIP: "0", CUDA: "0"}),
        ("intel", {ZE: "3,,0", SELECTOR: "opencl:7;level_zero:gpu;*:cpu"}),
    ],
)
def test_a_mask_that_does_what_it_says_gets_no_warning(hosts, vendor, masks):
    assert not hosts[vendor].warnings("--nproc-per-node 1", **masks)


def test_a_refusal_names_the_ignored_part(hosts):
    assert "'-3' is ignored" in hosts["nvidia"].refusal("plan --nproc-per-node 4", **{CUDA: "0-3"})
    assert "write a range out" in hosts["amd"].refusal("plan", **{HIP: "0-3"})


@pytest.mark.parametrize(("vendor", "masks"), [("nvidia", {CUDA: "8"}), ("intel", {ZE: "all"})])
def test_without_tuning_a_wrong_mask_is_only_a_warning(hosts, vendor, masks):
    plan = hosts[vendor].json("plan --no-tuning --nproc-per-node 1", **masks)
    assert plan["ranks"][0]["device"] == "cpu"
    assert next(iter(masks)) in plan["warnings"][0]


def test_without_tuning_too_few_devices_are_shared(hosts):
    assert hosts["nvidia"].buses("--no-tuning --nproc-per-node 2", **{CUDA: "1"}) == "15 15"


def test_a_refusal_shows_each_step(hosts):
    lines = hosts["amd"].refusal("plan --nproc-per-node 2", **{ROCR: "1,2,3", HIP: "2"}).split("\n")
    assert lines[:5] == [
        "rankwire: 2 ranks cannot be placed on 1 device.",
        "  - the machine has 4 AMD devices",
        "  - ROCR_VISIBLE_DEVICES=1,2,3 leaves 3 of 4",
        "  - HIP_VISIBLE_DEVICES=2 leaves 1 of 3",
        "  - the job needs 2 on this host",
    ]
