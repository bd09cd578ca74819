"""One host's fabric ports and PCI settings."""

import os
import shutil

import pytest

from . import machines

GPU, NIC = "0000:14:00.0", "0000:16:00.0"


# The fabric


def test_ports_that_are_down(doctor, gpus):
    gpus.port("mlx5_1", "state", "1: DOWN")
    doctor(gpus).only("port-down", "note", "mlx5_1:1")
    doctor(gpus, NCCL_IB_HCA="=mlx5_0,mlx5_1").only("port-down", "warning", "mlx5_1:1")
    assert doctor(gpus, NCCL_IB_HCA="^mlx5_1").ids == []
    gpus.port("mlx5_0", "state", "1: DOWN")
    doctor(gpus).only("port-down", "warning", "mlx5_0:1, mlx5_1:1")
    doctor(gpus, "--backend gloo").only("port-down", "note")


def test_a_port_without_a_subnet_manager(doctor, gpus):
    gpus.port("mlx5_1", "state", "2: INIT")
    doctor(gpus).only("port-no-manager", "warning", "mlx5_1:1", "opensm")


def test_ports_that_cannot_be_opened(doctor, gpus):
    shutil.rmtree(gpus.root / "dev/infiniband")
    doctor(gpus).only("port-closed", "warning", "uverbs0 is missing", "--device /dev/infiniband")


def test_whether_nccl_would_use_the_fabric(doctor, gpus, tmp_path):
    shutil.rmtree(gpus.root / "dev/infiniband")
    doctor(gpus, NCCL_NET="socket").only("port-closed", "note")
    doctor(gpus, NCCL_IB_DISABLE="0x1").only("port-closed", "note")
    doctor(gpus, NCCL_IB_DISABLE="true").only("port-closed", "warning")  # no number, so ignored
    aws = machines.Sound(tmp_path / "aws")
    aws.nvidia(GPU, 0)
    aws.nic("rdmap16s0", NIC, 0, kind="Unknown")
    shutil.rmtree(aws.root / "dev/infiniband")
    doctor(aws, NCCL_IB_DISABLE=1).only("port-closed", "warning")


def test_an_image_without_libibverbs(doctor, gpus, tmp_path):
    (tmp_path / "own").mkdir()
    (gpus.root / "usr/lib64/libibverbs.so.1").rename(tmp_path / "own/libibverbs.so.1")
    doctor(gpus).only("verbs-missing", "warning", "ibverbs-providers")
    assert doctor(gpus, LD_LIBRARY_PATH=tmp_path / "own").ids == []
    assert doctor(gpus, NCCL_IB_DISABLE=1).ids == []
    gpus.write("etc/ld.so.cache", "\0/opt/ofed/lib/libibverbs.so.1\0")
    assert doctor(gpus).ids == []


@pytest.mark.parametrize(
    ("value", "taken"),
    [
        ("mlx5", [True, True]),
        ("mlx5_1", [True, True]),
        ("=mlx5_1", [True, False]),
        ("^=mlx5_1", [False, True]),
        ("=mlx5_10:1,mlx5_1:2", [False, True]),
        ("=mlx5_1::0", [True, False]),
        ("=mlx5", [False, False]),
    ],
)
def test_the_ports_that_nccl_is_told_to_use(doctor, tmp_path, value, taken):
    report = doctor(machines.sound_nvidia(tmp_path, nics=("mlx5_1", "mlx5_10")), NCCL_IB_HCA=value)
    assert [port["selected"] for port in report["hosts"][0]["ports"]] == taken
    if any(taken):
        assert report.ids == []
    else:
        report.only("hca-unmatched", "warning", "NCCL_IB_HCA='=mlx5_1:1,mlx5_10:1'")


def test_a_fixed_gid_index(doctor, gpus, tmp_path):
    assert doctor(gpus, NCCL_IB_GID_INDEX=7).ids == []  # InfiniBand does not read it
    gpus.roce("mlx5_1")
    assert doctor(gpus, NCCL_IB_GID_INDEX=3).ids == []
    assert doctor(gpus, NCCL_IB_GID_INDEX=4, NCCL_IB_DISABLE=1).ids == []
    doctor(gpus, NCCL_IB_GID_INDEX=4).only("gid-index", "error", "empty", "mlx5_1:1", "INDEX=3")
    doctor(gpus, NCCL_IB_GID_INDEX=2).only("gid-index", "warning", "RoCE v1")
    doctor(gpus, NCCL_IB_GID_INDEX=1).only("gid-index", "warning", "link-local")
    conf = tmp_path / "site.conf"
    conf.write_text("# the site's\nNCCL_IB_GID_INDEX=9\n")
    doctor(gpus, NCCL_CONF_FILE=conf).only("gid-index", "error", f"set in {conf}")
    doctor(gpus, NCCL_IB_GID_INDEX="4 # as NCCL reads it").only("gid-index", "error")


def test_no_gid_index_is_advised_that_fails_on_another_port(doctor, gpus):
    gpus.roce("mlx5_0")
    gpus.roce("mlx5_1")
    gpus.port("mlx5_1", "gids/3", machines.EMPTY_GID)
    found = doctor(gpus, NCCL_IB_GID_INDEX=4).only("gid-index", "error", "does not suit")
    assert "INDEX=3" not in found["remedy"]


# PCI


def test_acs(doctor, gpus):
    port, _, root_port = gpus.device(NIC).parents[:3]
    gpus.acs(root_port, 0x1D)
    assert doctor(gpus).ids == []
    gpus.acs(port, 0x1D)
    other = gpus.device(GPU).parent
    gpus.acs(other, 0x1D)
    doctor(gpus).only("acs", "warning", f"for p in {other.name} {port.name}; do setpci -s $p")
    gpus.acs(other, 0)
    os.truncate(port / "config", 64)  # all that a user is shown
    doctor(gpus).only("acs", "unchecked", "as root")
    gpus.write("proc/cpuinfo", "vendor_id\t: GenuineIntel\nflags\t\t: fpu hypervisor sse2")
    doctor(gpus).only("acs", "unchecked", "virtual machine")


def test_the_iommu(doctor, gpus):
    group = gpus.device(GPU) / "iommu_group"
    group.mkdir()
    doctor(gpus).only("iommu", "unchecked")
    (group / "type").write_text("identity\n")
    assert doctor(gpus).ids == []
    (group / "type").write_text("DMA-FQ\n")
    doctor(gpus).only("iommu", "warning", "iommu=pt")
    group.rename(gpus.device("0000:34:00.0") / "iommu_group")
    doctor(gpus).only("iommu", "warning")


def test_a_lone_gpu_has_no_direct_traffic(doctor, tmp_path):
    tree = machines.sound_nvidia(tmp_path, count=1)
    tree.write(tree.device(GPU) / "iommu_group/type", "DMA-FQ")
    doctor(tree).only("iommu", "warning")
    assert doctor(tree, NCCL_IB_DISABLE=1).ids == []
    for nic in ("mlx5_0", "mlx5_1"):
        tree.port(nic, "state", "1: DOWN")
    doctor(tree).only("port-down", "warning")
