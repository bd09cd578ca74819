"""One host. Each test breaks one thing on a sound machine, and expects to hear of that alone."""

import json
import os
import shutil
import subprocess

import pytest
from lab import Nic
from run.common import WORKERS, variables

from . import machines
from .conftest import Report, name_properly

GPU, NIC = "0000:14:00.0", "0000:16:00.0"


def test_sound_machines_give_no_finding(doctor, gpus, tmp_path):
    report = doctor(gpus)
    assert report.ids == []
    host = report["hosts"][0]
    assert (host["driver"], host["nccl"], len(host["devices"])) == (machines.DRIVER, "2.27.3", 2)
    assert [port["state"] for port in host["ports"]] == ["usable"] * 2

    plain, amd, intel = (machines.Sound(tmp_path / name) for name in ("plain", "amd", "intel"))
    plain.function("0000:00:02.0", 0, (0x030000, 0x8086, 0x4680))  # the screen's, with no driver
    for bus in ("11", "21"):
        amd.amd(f"0000:{bus}:00.0", 0)
        intel.intel(f"0000:{bus}:00.0", 0)
    intel.slingshot(0, "0000:a0:00.0", 0)
    assert [doctor(tree).ids for tree in (plain, amd, intel)] == [[]] * 3
    assert doctor(intel, ONEAPI_DEVICE_SELECTOR="opencl:0,1,2,3,4;level_zero:*").ids == []


# Devices


@pytest.mark.parametrize(
    ("ids", "driver", "words"),
    [
        ((0x030200, 0x10DE, 0x2330), "nouveau", ["(nouveau)", "modprobe nvidia"]),
        ((0x120000, 0x1002, 0x74A1), None, ["(no driver)", "modprobe amdgpu"]),
        ((0x038000, 0x8086, 0x0BD6), None, ["modprobe xe"]),
    ],
)
def test_a_card_without_its_driver(doctor, bare, ids, driver, words):
    bare.function(GPU, 0, ids)
    if driver:
        bare.bind(GPU, driver)
    doctor(bare).only("driver-missing", "error", GPU, *words)
    assert doctor(bare, "--accelerator cpu").ids == []


def test_hidden_devices_are_an_error_only_if_none_is_left(doctor, bare):
    bare.function(GPU, 0, (0x030200, 0x10DE, 0x2330))
    bare.bind(GPU, "nvidia")
    doctor(bare).only("device-hidden", "error", GPU, "--gpus all", "--gpus-per-node")
    bare.nvidia("0000:34:00.0", 1)
    doctor(bare).only("device-hidden", "note", GPU)


def test_a_job_that_is_meant_for_cpus_misses_no_device(doctor, bare):
    bare.nvidia(GPU, 0, openable=False)
    doctor(bare).finding("device-closed", "error")
    for mask in ("", "-1", "NoDevFiles"):
        doctor(bare, CUDA_VISIBLE_DEVICES=mask).only("device-closed", "note")
    doctor(bare, "--backend gloo").only("device-closed", "note")
    assert doctor(bare, "--nproc-per-node cpu").ids == []


def test_a_card_that_may_be_only_for_the_screen(doctor, bare):
    bare.write(f"{bare.function(GPU, 0, (0x030000, 0x10DE, 0x128B))}/boot_vga", 1)
    doctor(bare).only("driver-missing", "warning")
    bare.nvidia("0000:34:00.0", 1)
    doctor(bare).only("driver-missing", "note")
    (bare.device(GPU) / "boot_vga").write_text("0\n")
    doctor(bare).only("driver-missing", "warning")


def test_cards_for_virtual_machines(doctor, gpus):
    function = gpus.function("0000:14:00.4", 0, (0x030200, 0x10DE, 0x2330))
    gpus.link(f"{function}/physfn", gpus.device(GPU).relative_to(gpus.root))
    assert doctor(gpus).ids == []
    gpus.function("0000:54:00.0", 0, (0x030200, 0x10DE, 0x2330))
    gpus.bind("0000:54:00.0", "vfio-pci")
    doctor(gpus).only("device-lent", "note", "0000:54:00.0 (vfio-pci)", "driverctl")


def test_devices_that_cannot_be_opened(doctor, bare):
    bare.amd(GPU, 0, openable=False)
    doctor(bare).only("device-closed", "error", "/dev/dri/renderD128", "--device /dev/kfd")


def test_a_device_closed_to_this_user(doctor, gpus):
    for node in gpus.root.glob("dev/nvidia1?"):
        node.chmod(0)
    powerless = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    doctor(gpus, before=powerless).only("device-closed", "error", "usermod")


def test_libraries_of_another_driver(doctor, gpus):
    link = gpus.root / "usr/lib64/libnvidia-ml.so.1"
    for version in ("580.65.06", machines.DRIVER):
        gpus.write(f"usr/lib64/libnvidia-ml.so.{version}")
    link.symlink_to("libnvidia-ml.so.580.65.06")
    doctor(gpus).only("driver-mismatch", "error", machines.DRIVER, "580.65.06")
    # As Apptainer brings the host's, ahead of the image's.
    gpus.link("host/libnvidia-ml.so.1", f"usr/lib64/libnvidia-ml.so.{machines.DRIVER}")
    assert doctor(gpus, LD_LIBRARY_PATH=gpus.root / "host").ids == []
    gpus.link("usr/lib/i386-linux-gnu/libnvidia-ml.so.1", "usr/lib64/libnvidia-ml.so.580.65.06")
    link.unlink()
    link.symlink_to(f"libnvidia-ml.so.{machines.DRIVER}")
    assert doctor(gpus).ids == []


def test_a_driver_that_hangs_leaves_the_rest_to_be_checked(doctor, gpus, tmp_path):
    source = "int pause(void); __attribute__((constructor)) void hang(void) { pause(); }"
    library = tmp_path / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=source.encode(), check=True)
    (gpus.root / "dev/nvidiactl").unlink()
    gpus.port("mlx5_1", "state", "1: DOWN")
    report = doctor(gpus, LD_LIBRARY_PATH=tmp_path, RANKWIRE_PROBE_TIMEOUT=1)
    report.finding("discovery-failed", "error", "did not answer nvml", "dmesg")
    assert report.ids == ["discovery-failed", "port-down"]


def make_stuck(tree, path):
    """Whoever opens it waits for ever."""
    (tree.root / path).unlink(missing_ok=True)
    os.mkfifo(tree.root / path)


@pytest.mark.parametrize(
    ("path", "subject"),
    [
        ("sys/class/infiniband/mlx5_0/ports/1/gids/3", "the fabric"),
        ("sys/devices/pci0000:10/0000:10:01.0/config", "PCI settings"),
        ("sys/class/infiniband/mlx5_0/ports/1/state", "the machine's devices"),
    ],
)
def test_a_read_that_hangs_leaves_the_rest_to_be_checked(doctor, gpus, path, subject):
    gpus.roce("mlx5_0")
    gpus.nvidia("0000:15:00.0", 0, "10")
    gpus.write("proc/self/limits", "Max open files 100 100 files")
    for bridge in gpus.device("0000:14:00.0").parents[:3] if "config" in path else ():
        make_stuck(gpus, bridge / "config")
    make_stuck(gpus, path)
    report = doctor(gpus, NCCL_IB_GID_INDEX=3, RANKWIRE_PROBE_TIMEOUT=1)
    report.finding("timed-out", "unchecked", subject, "dmesg")
    assert report.ids == ["open-files-low", "timed-out"]


def test_a_check_that_hangs_does_not_hold_up_a_job(start, lab, gpus):
    make_stuck(gpus, "proc/self/limits")
    host = lab.host("solo")
    job = start(host, "run --no-python echo started", gpus, CUDA_VISIBLE_DEVICES="0,5")
    assert job.exits(0, "a mask names 2 devices").stdout == "started\n"
    assert host.is_left_empty()


def test_a_device_that_hangs_refuses_only_a_job_that_needs_to_know(start, lab, gpus):
    make_stuck(gpus, "sys/class/infiniband/mlx5_0/ports/1/state")
    host = lab.host("solo")
    job = start(host, "run --nproc-per-node 2 --no-python echo ran", gpus, RANKWIRE_PROBE_TIMEOUT=1)
    assert job.exits(0, "did not finish in 1 s", "are unchecked").stdout == "ran\n" * 2
    for flags in "--nproc-per-node gpu", "--accelerator cuda":
        job = start(host, f"run {flags} --no-python echo ran", gpus, RANKWIRE_PROBE_TIMEOUT=1)
        assert job.exits(125, "did not finish in 1 s", "dmesg").stdout == ""
    assert host.is_left_empty()


def test_plan_and_doctor_read_a_list_of_nics_alike(doctor, start, trio, gpus):
    gpus.nic("mlx5_2", "0000:17:00.0", 0, "10", ports=((4, 400), (4, 200)))
    for value in ("mlx5_2:2", "^mlx5_2:1", "mlx5_2:3,mlx5_1", "mlx5_0:0,mlx5_1", "mlx5_2::1", ","):
        ports = doctor(gpus, NCCL_IB_HCA=value)["hosts"][0]["ports"]
        plan = json.loads(start(trio[0], "plan --json", gpus, NCCL_IB_HCA=value).exits(0).stdout)
        assert {nic for rank in plan["ranks"] for nic in rank["nics"]} == {
            port["name"].split(":")[0] for port in ports if port["selected"]
        }, value
    doctor(gpus, NCCL_IB_HCA="mlx5_0, mlx5_1").only("hca-ignored", "warning", "' mlx5_1'")


def test_a_topology_file_that_nccl_cannot_read(doctor, gpus):
    doctor(gpus, NCCL_TOPO_FILE="/nowhere.xml").only("discovery-incomplete", "warning", "nowhere")


def test_masks(doctor, gpus):
    assert doctor(gpus, CUDA_VISIBLE_DEVICES="1,0").ids == []
    doctor(gpus, CUDA_VISIBLE_DEVICES="1").only("mask-narrows", "note", "leaves 1 of 2")
    doctor(gpus, CUDA_VISIBLE_DEVICES="").only("mask-narrows", "note", "leaves 0 of 2")
    doctor(gpus, CUDA_VISIBLE_DEVICES="0,1,2,3").only("mask-wrong", "warning", "names 4")
    doctor(gpus, CUDA_VISIBLE_DEVICES="4,5").only("placement-refused", "error", "=4,5", "unset")
    doctor(gpus, "--nproc-per-node 4 --tp 4").only("placement-refused", "error", "4 ranks")


def test_options_that_run_would_refuse_or_warn_of(doctor, gpus, start, trio):
    for flags, words in [
        ("--nproc-per-node 2 --tp 3", "do not divide the job's 2"),
        ("--nproc-per-node 2 --dp 3", "but the job has 2"),
    ]:
        doctor(gpus, flags).only("placement-refused", "error", words)
        start(trio[0], f"run {flags} --no-python true", gpus).exits(125, words)
    assert doctor(gpus, "--nproc-per-node 2 --tp 2").ids == doctor(gpus, "--dp 1").ids == []
    doctor(gpus, "--nproc-per-node 3").only("device-shared", "warning", "3 ranks share 2")
    assert doctor(gpus, "--nproc-per-node cpu")["hosts"][0]["backend"] == "gloo"


def test_processes_that_hold_a_device(doctor, gpus, trio):
    gpus.write("dev/nvidia-uvm")

    def holding(*names, **variables):
        files = " ".join(f"{fd}<{gpus.root}/dev/{name}" for fd, name in enumerate(names, 3))
        holder = trio[0].start("sh", "-c", f"exec {files}; echo up; read x", stdin=subprocess.PIPE)
        (gpus.root / f"proc/{holder.pid}").symlink_to(f"/proc/{holder.prints('up').pid}")
        report = doctor(gpus, **variables)
        holder.popen.communicate()
        return report, holder.pid

    report, pid = holding("nvidia15", "nvidia-uvm")
    report.only("device-held", "warning", f"sh (pid {pid}, /dev/nvidia15)")
    assert holding("nvidia15")[0].ids == []  # as a monitor does
    assert holding("nvidia15", "nvidia-uvm", CUDA_VISIBLE_DEVICES="1")[0].ids == ["mask-narrows"]


def test_holders_on_other_vendors_and_out_of_sight(doctor, bare):
    bare.amd(GPU, 0)
    for pid, name in ((70, "python\x1b[2J"), (71, "amd-smi")):
        bare.holder(pid, name, "kfd", "dri/renderD128")
    found = doctor(bare).only("device-held", "warning", "python\\x1b[2J (pid 70")
    assert "amd-smi" not in found["seen"]
    shutil.rmtree(bare.root / "proc/70")
    bare.write("proc/2/comm", "bash")  # a container
    doctor(bare).only("device-held", "unchecked", "as root")


def test_holders_that_may_do_no_harm(doctor, bare, tmp_path):
    bare.amd(GPU, 0)
    bare.amd("0000:34:00.0", 1)
    bare.holder(70, "python", "kfd", "dri/renderD128", "dri/renderD129")
    doctor(bare).only("device-held", "warning")
    doctor(bare, ROCR_VISIBLE_DEVICES=1).finding("device-held", "note", "renderD129")

    desktop = machines.Sound(tmp_path / "desktop")
    desktop.intel(GPU, 0, product=0x56A0, parts=1)
    desktop.holder(70, "firefox", "dri/renderD128")
    doctor(desktop).only("device-held", "warning", "firefox")
    (desktop.device(GPU) / "boot_vga").write_text("1\n")
    doctor(desktop).only("device-held", "note", "firefox")


def test_a_process_that_root_may_not_look_into(doctor, gpus):
    (gpus.root / "proc/70").symlink_to(f"/proc/{os.getpid()}")
    as_in_docker = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]
    doctor(gpus, before=as_in_docker).only("device-held", "unchecked")


# Names


def test_the_name_and_what_libraries_would_take(lab, start, bare, python):
    host = lab.host(
        "solo",
        Nic("docker0", "172.17.0.1/16"),
        Nic("br-1f", "172.18.0.1/16"),
        Nic("ens3", "10.20.0.1/24", "lan"),
    )
    host.ip("route add default via 10.20.0.254")
    nccl = subprocess.check_output([python, WORKERS / "find_nccl.py"], text=True).strip()

    def taken():
        report = Report([start(host, "doctor --json", bare)])
        libraries = report["hosts"][0]["libraries"]
        return report, {one["library"]: f"{one['interface']} {one['address']}" for one in libraries}

    def nccl_takes():
        asked = host.start(python, WORKERS / "ask_nccl.py", env={"NCCL_LIBRARY": nccl})
        return variables(asked)["NCCL_TOOK"]

    report, by = taken()
    report.only("host-name", "note", "loopback", "/etc/hosts")
    assert by["NCCL"] == by["NVSHMEM"] == nccl_takes() == "br-1f 172.18.0.1"
    assert by["Gloo"] == by["TensorPipe"] == "lo 127.0.1.1"
    assert (by["oneCCL"], by["vLLM"]) == ("docker0 172.17.0.1", "ens3 10.20.0.1")

    host.plug(ipoib := Nic("ibp1s0", "10.30.0.1/24", "fabric"))
    host.wait_for_links([ipoib])
    name_properly(host, "10.20.0.1")
    report, by = taken()
    assert (report.ids, by["Gloo"]) == ([], "ens3 10.20.0.1")
    assert by["NCCL"] == nccl_takes() == "ibp1s0 10.30.0.1"

    (host.folder / "hosts").write_text("127.0.0.1 localhost\n")
    taken()[0].only("host-name", "note", "does not resolve")


def test_an_interface_that_is_not_there(doctor, bare):
    doctor(bare, GLOO_SOCKET_IFNAME="eth9").only("network-refused", "error", "eth9", "Unset")
    doctor(bare, NCCL_SOCKET_IFNAME="eth9").only("network-doubtful", "warning", "eth9", "Unset")


def test_the_version_of_the_real_nccl(doctor, gpus, python):
    ask = (
        "import ctypes, find_nccl; version = ctypes.c_int()\n"
        "ctypes.CDLL(find_nccl.find_nccl()).ncclGetVersion(ctypes.byref(version))\n"
        "print(version.value)"
    )
    number = int(subprocess.check_output([python, "-B", "-c", ask], cwd=WORKERS))
    found = doctor(gpus, PYTHON_EXEC=python)["hosts"][0]["nccl"]
    assert found == f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def test_nccl_is_found_where_python_would_look(doctor, gpus):
    def install(prefix, python, version):
        folder = f"{prefix}/lib/{python}/site-packages/nvidia/nccl/lib"
        gpus.write(f"{folder}/libnccl.so.2", f"\0NCCL version {version}\0")

    def found():
        python, home = gpus.root / "env/bin/python", gpus.root / "home"
        return doctor(gpus, PYTHON_EXEC=python, HOME=home)["hosts"][0]["nccl"]

    gpus.write("env/bin/python3.12")
    (gpus.root / "env/bin/python3.12").chmod(0o755)
    gpus.link("env/bin/python", "env/bin/python3.12")
    install("home/.local", "python3.10", "2.18.1")
    assert found() == "2.27.3"
    install("env", "python3.12", "2.21.5")
    assert found() == "2.21.5"
    install("home/.local", "python3.12", "2.26.2")
    assert found() == "2.26.2"
    gpus.write("env/pyvenv.cfg")
    assert found() == "2.21.5"


def test_the_version_of_rccl(doctor, bare):
    bare.amd(GPU, 0)
    bare.write("opt/rocm/lib/librccl.so.1", "\0RCCL version : 2.27.7\0")
    assert doctor(bare)["hosts"][0]["nccl"] == "2.27.7"


# The command


def test_the_text(start, trio, gpus):
    assert start(trio[0], "doctor", gpus).exits(0).stdout.endswith("\n0 errors, 0 warnings.\n")
    done = start(trio[0], "doctor train.py --lr 1", gpus, CUDA_VISIBLE_DEVICES="\x1b[2J\udcff")
    text = done.exits(1).stdout
    assert "error: placement-refused\n  seen    " in text
    assert "\\x1b[2J\\xff" in text
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 100
    start(trio[0], "doctor --jsno").exits(2, "no option --jsno")
    start(trio[0], "run --json x").exits(2, "no option --json")


def test_this_very_machine(start, trio):
    assert Report([start(trio[0], "doctor --json")])["hosts"][0]["kernel"] == os.uname().release
