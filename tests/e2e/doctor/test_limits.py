"""One host's limits on memory, files and CPU time."""

import os
from pathlib import Path

import pytest
from lab import Nic

from . import machines
from .conftest import Report, name_properly

GPU, NIC = "0000:14:00.0", "0000:16:00.0"


def test_a_small_or_full_shm(lab, start, gpus):
    host = lab.host("solo", Nic("ens3", "10.20.0.1/24", "lan"))
    name_properly(host, "10.20.0.1")
    gpus.use_real("dev/shm")
    host.start("mount", "-t", "tmpfs", "-o", "size=64m", "shm", "/dev/shm").exits(0)
    found = Report([start(host, "doctor --json", gpus)])
    found.only("shm-small", "warning", "64 MiB", "--shm-size", "emptyDir")
    start(host, "run --no-python true", gpus).exits(0, "warning: on solo, /dev/shm", "--shm-size")
    Report([start(host, "doctor --json --accelerator cpu", gpus)]).only("shm-small", "note")
    quiet = start(host, "run --accelerator cpu --no-python true", gpus).exits(0)
    assert "warning" not in quiet.stderr

    host.start("mount", "-o", "remount,size=1g", "/dev/shm").exits(0)
    assert Report([start(host, "doctor --json", gpus)]).ids == []
    host.start("fallocate", "-l", "513M", "/dev/shm/left-over").exits(0)
    Report([start(host, "doctor --json", gpus)]).only("shm-small", "warning", "Delete")


def test_locked_memory(doctor, gpus, tmp_path):
    limited = ["prlimit", "--memlock=65536", "--nofile=1024"]
    gpus.use_real("proc/self/limits")
    doctor(gpus, before=limited).only("memlock-low", "warning", "64 KiB", "memlock=-1", "srun")
    doctor(gpus, before=limited, NCCL_IB_DISABLE=1).only("memlock-low", "note")
    gpus.write("proc/self/status", "CapEff:\t0000000000004000\nCpus_allowed_list:\t0-15")
    assert doctor(gpus, before=limited).ids == []
    gpus.write("proc/self/uid_map", "0 1000 1")
    doctor(gpus, before=limited).only("memlock-low", "warning")

    no_fabric = machines.Sound(tmp_path / "plain")
    no_fabric.use_real("proc/self/limits")
    assert doctor(no_fabric, before=limited).ids == []


def test_open_files(doctor, bare, start, trio):
    bare.use_real("proc/self/limits")
    low, usual = ["prlimit", "--nofile=256:1024"], ["prlimit", "--nofile=1024"]
    doctor(bare, before=low).only("open-files-low", "warning", "256", "ulimit -n 1024")
    start(trio[0], "run --no-python true", bare, before=low).exits(0, "only 256 files")
    assert doctor(bare, before=usual).ids == []
    doctor(bare, "--nproc-per-node 512", before=usual).only("open-files-low", "warning", "nofile=")


def test_a_cpu_quota(doctor, bare, start, trio):
    bare.write("sys/fs/cgroup/pods/cpu.max", "1600000 100000")
    assert doctor(bare).ids == []
    bare.write("sys/fs/cgroup/pods/cpu.max", "250000 100000")
    doctor(bare).only("cpu-quota", "warning", "16 CPUs", "2.5", "--cpus")
    doctor(bare, OMP_NUM_THREADS=2).only("cpu-quota", "note")
    start(trio[0], "run --no-python true", bare).exits(0, "warning", "the time of 2.5")
    two = start(trio[0], "run --nproc-per-node 2 --no-python true", bare).exits(0)
    assert "warning" not in two.stderr

    # Version 1, in a container that has its own group as the root.
    bare.write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n0::/")
    doctor(bare).only("cpu-quota", "unchecked", "/sys/fs/cgroup")
    bare.write("sys/fs/cgroup/cpu/cgroup.procs")
    bare.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", 50000)
    bare.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", -1)
    assert doctor(bare).ids == []
    bare.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", 200000)
    doctor(bare).only("cpu-quota", "warning", "time of 4")
    bare.write("proc/self/cgroup", "4:cpuacct,cpu:/docker/1f")  # as RHEL 7 has it
    doctor(bare).only("cpu-quota", "warning", "time of 4")


@pytest.fixture
def half_a_cpu():
    """The path of a cgroup.procs whose members get that."""
    root = Path("/sys/fs/cgroup")
    is_v1 = (root / "cpu").is_dir()
    group = (root / "cpu" if is_v1 else root) / f"rankwire-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cgroups cannot be made here: {error}")
    try:
        quota = group / ("cpu.cfs_quota_us" if is_v1 else "cpu.max")
        if not quota.exists():
            pytest.skip("new cgroups have no CPU controller here")
        quota.write_text("50000")
        yield group / "cgroup.procs"
    finally:
        group.rmdir()


def test_a_real_cpu_quota(doctor, half_a_cpu):
    inside = ["sh", "-c", f'echo $$ >{half_a_cpu}; exec "$@"', "sh"]
    doctor(None, "--threads 2", before=inside).finding("cpu-quota", "warning", "the time of 0.5.")


def test_what_cannot_be_read_is_unchecked(doctor, bare, gpus_file):
    (bare.root / "dev/shm").unlink()
    (bare.root / "proc/self/limits").unlink()
    report = doctor(bare, f"--topology {gpus_file}")
    assert report.ids == ["hardware", "shm-small", "limits"]
    assert {finding["severity"] for finding in report["findings"]} == {"unchecked"}


@pytest.fixture
def gpus_file(start, trio, tmp_path):
    tree = machines.sound_nvidia(tmp_path / "described")
    (tmp_path / "topo.json").write_text(start(trio[0], "topo --json", tree).exits(0).stdout)
    return tmp_path / "topo.json"
