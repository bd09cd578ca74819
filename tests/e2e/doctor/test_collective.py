"""doctor --collective: real PyTorch over Gloo, and the real NCCL's log where no GPU is needed."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from lab import Nic, eventually
from launchers import rigs
from launchers.conftest import need_root, two_hosts

from . import machines
from .conftest import Report, name_properly

HERE = Path(__file__).parent
WORDS = "doctor --json --collective"
NAMES = ["alpha", "bravo", "charlie", "delta", "echo"]


def shell_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def hosts_at(lab, *rates):
    """The links are far slower than the CPU, so a busy machine does not show in the figures."""
    hosts = [
        lab.host(name, Nic(f"ens{i}", f"10.20.0.{i}/24", "lan", rate=rate))
        for i, (name, rate) in enumerate(zip(NAMES, rates, strict=False), 1)
    ]
    for i, host in enumerate(hosts, 1):
        name_properly(host, f"10.20.0.{i}")
    return hosts


def stage(report, name):
    return [test for test in report["collective"]["tests"] if test["stage"] == name]


def verdicts(report):
    return [host["verdict"] for host in report["collective"]["hosts"]]


def assert_nothing_is_left(hosts):
    for host in hosts:
        assert host.is_left_empty()
        assert not list(host.folder.glob("rankwire_*"))


@pytest.fixture
def real(python):
    return {"PYTHON_EXEC": python}


@pytest.fixture
def faulty(python, tmp_path):
    wrapper = shell_script(tmp_path / "faulty", f'exec {python} {HERE}/faulty_rank.py "$@"')
    return lambda fault: {"PYTHON_EXEC": wrapper, "FAULT": fault}


@pytest.fixture
def shell_ranks(tmp_path):
    """Ranks that run these commands in place of the benchmark, for what needs no PyTorch."""

    def make(commands, name="ranks"):
        body = f'[ "$1" = -u ] || exec {sys.executable} "$@"\n{commands}'
        return {"PYTHON_EXEC": shell_script(tmp_path / name, body)}

    return make


@pytest.fixture
def with_nccl_log(trio, together, python, tmp_path):
    nccl = subprocess.check_output([python, HERE / "../workers/find_nccl.py"], text=True).strip()
    rank = shell_script(tmp_path / "rank", f'exec {sys.executable} {HERE}/nccl_rank.py "$@"')
    (tmp_path / "100%p").mkdir()
    env = {"PYTHON_EXEC": rank, "NCCL_LIBRARY": nccl, "TMPDIR": tmp_path / "100%p"}
    env |= {"NCCL_DEBUG": "WARN", "NCCL_DEBUG_SUBSYS": "COLL"}
    trees = [machines.sound_nvidia(tmp_path / host.name) for host in trio[:2]]

    def report(connections, **variables):
        envs = [env | variables | {"CONNECTIONS": connections}] * 2
        return Report(together(trio[:2], f"{WORDS} --nproc-per-node 1", trees, envs))

    return report


@pytest.mark.releases
def test_two_hosts_reduce_at_the_speed_of_their_link(lab, together, real):
    hosts = hosts_at(lab, "80mbit", "80mbit")
    doctors = together(hosts, WORDS, envs=[real] * 2)
    report = Report(doctors)
    report.only("host-slow", "unchecked", "only one pair")
    (test,) = stage(report, "all")
    assert (test["outcome"], test["ranks"]) == ("passed", 2)
    assert 2e6 < test["bus_bytes_per_s"] < 10.5e6
    assert [host["transports"] for host in report["collective"]["hosts"]] == [
        ["TCP/ens1"],
        ["TCP/ens2"],
    ]
    assert all("all-reduce on 2 hosts together" in doctor.stderr for doctor in doctors)
    assert_nothing_is_left(hosts)


def test_without_the_option_no_rank_starts(doctor, bare, shell_ranks, tmp_path):
    assert "collective" not in doctor(bare, **shell_ranks(f"touch {tmp_path}/started"))
    assert not (tmp_path / "started").exists()


def test_ranks_get_the_variables_of_a_job(trio, together, shell_ranks, tmp_path):
    def variables(command, name):
        trees = [machines.sound_nvidia(tmp_path / name / host.name) for host in trio[:2]]
        ranks = shell_ranks(f"env >{tmp_path}/{name}/$RANK", f"{name}.sh")
        (tmp_path / "train.py").touch()
        words = f"{command} --nproc-per-node 2 --tp 2 --threads 3 --no-watch {tmp_path}/train.py"
        for launcher in together(trio[:2], words, trees, [ranks] * 2):
            launcher.wait()
        lines = (tmp_path / name / "3").read_text().splitlines()
        differ = ("TORCHELASTIC_ERROR_FILE", "PYTHON_EXEC", "RANKWIRE_SYSROOT", "RANKWIRE_EXPORTED")
        return {line for line in lines if not line.startswith(differ)}

    under_run = variables("run", "run")
    assert {"RANKWIRE_DEVICE=cuda:1", "NCCL_SOCKET_IFNAME==ens2", "WORLD_SIZE=4"} <= under_run
    assert variables(WORDS, "doctor") == under_run


def test_no_pytorch_and_a_broken_one(trio, together, tmp_path):
    (tmp_path / "torch.py").write_text("import os\nraise OSError('no ' + os.environ['HF_TOKEN'])")
    plain = {"PYTHON_EXEC": sys.executable}
    broken = plain | {"PYTHONPATH": tmp_path, "HF_TOKEN": "hf_opensesame"}
    doctors = together(trio, WORDS, envs=[plain, broken, plain])
    report = Report(doctors)
    found = {
        tuple(finding["hosts"]): finding["seen"] + finding["remedy"]
        for finding in report["findings"]
        if finding["id"] == "collective-no-pytorch"
    }
    assert "PYTHON_EXEC" in found["alpha", "charlie"]
    assert "OSError: no (withheld)" in found["bravo",]
    assert "opensesame" not in doctors[0].stdout
    assert verdicts(report) == ["fails"] * 3


def test_no_python(doctor, bare):
    doctor(bare, "--collective", PYTHON_EXEC="/none").finding("collective-failed", "error", "/none")


def test_every_host_needs_the_option(trio, start, bare):
    common = "--nnodes 2 --master-addr 10.20.0.1"
    first = start(trio[0], f"{WORDS} {common} --node-rank 0", bare)
    second = start(trio[1], f"doctor {common} --node-rank 1", bare)
    Report([first, second]).finding("collective-skipped", "unchecked", "bravo did not have")


def test_nothing_is_tried_where_run_would_refuse(trio, together):
    report = Report(together(trio[:2], WORDS, envs=[{"GLOO_SOCKET_IFNAME": "ens1"}] * 2))
    report.finding("collective-skipped", "unchecked", "would refuse")
    assert "collective" not in report


def test_a_rank_that_never_ends_is_killed(trio, doctor, bare, shell_ranks):
    ranks = shell_ranks("trap '' TERM; sleep 1000")
    report = doctor(bare, "--collective --collective-timeout 1", **ranks)
    report.finding("collective-failed", "error", "did not finish in 1 s", "--collective-timeout")
    assert_nothing_is_left(trio[:1])


@pytest.mark.parametrize("interrupted", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_ctrl_c_leaves_nothing(trio, together, shell_ranks, tmp_path, interrupted):
    ranks = shell_ranks(f"touch {tmp_path}/up$RANK; exec sleep 1000")
    doctors = together(trio[:2], WORDS, envs=[ranks] * 2)
    eventually(lambda: len(list(tmp_path.glob("up?"))) == 2, "the ranks")
    doctors[interrupted].signal(signal.SIGINT)
    assert [doctor.exits(130).stdout for doctor in doctors] == ["", ""]
    assert_nothing_is_left(trio)


def test_the_report_comes_though_a_host_is_lost(lab, together, shell_ranks, tmp_path):
    ranks = shell_ranks(f"touch {tmp_path}/up$RANK; exec sleep 1000")
    doctors = together(hosts_at(lab, None, None), WORDS, envs=[ranks] * 2)
    eventually(lambda: len(list(tmp_path.glob("up?"))) == 2, "the ranks")
    doctors[1].signal(signal.SIGKILL)
    findings = json.loads(doctors[0].exits(125, "bravo").stdout)["findings"]
    assert [f["hosts"] for f in findings if f["id"] == "collective-failed"] == [["bravo"]]


@pytest.mark.parametrize(
    ("connections", "transports", "finding"),
    [
        pytest.param("IB,gdr", ["SHM", "NET/IB/GDRDMA"], None, marks=pytest.mark.slow),
        pytest.param("IBext_v8", ["SHM", "NET/IBext_v8"], "no-gpudirect", marks=pytest.mark.slow),
        pytest.param("Socket", ["SHM", "NET/Socket"], "sockets", marks=pytest.mark.slow),
        ("AWS Libfabric,,tcp", ["SHM", "NET/AWS Libfabric:tcp"], "sockets"),
        pytest.param("", [], None, marks=pytest.mark.slow),
    ],
)
def test_the_transport_is_what_nccl_logs(with_nccl_log, connections, transports, finding):
    report = with_nccl_log(connections)
    (test,) = stage(report, "all")
    assert (test["transports"], test["bus_bytes_per_s"]) == (transports, 40 << 30)
    found = [f for f in report["findings"] if f["id"].startswith("collective-")]
    assert [(f["id"], f["severity"], f["hosts"]) for f in found] == (
        [(f"collective-{finding}", "warning", ["alpha", "bravo"])] if finding else []
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("connections", "setting", "finding"),
    [
        ("IB", {"NCCL_NET_GDR_LEVEL": "LOC"}, "no-gpudirect"),
        ("Socket", {"NCCL_IB_DISABLE": 1}, "sockets"),
    ],
)
def test_what_a_setting_asks_for_is_only_a_note(with_nccl_log, connections, setting, finding):
    with_nccl_log(connections, **setting).finding(f"collective-{finding}", "note")


@pytest.mark.slow
def test_one_host_as_text(host, start, bare, real):
    doctor = start(host, "doctor --collective --nproc-per-node 2", bare, **real).exits(0)
    (row,) = [line.split() for line in doctor.stdout.splitlines() if line.startswith("  alone")]
    assert row[:4] + row[-1:] == ["alone", "solo", "2", "passed", "TCP/lo"]


@pytest.mark.slow
def test_nccl_without_a_gpu_fails_in_pytorchs_words(doctor, bare, real):
    report = doctor(bare, "--collective --backend nccl", CUDA_VISIBLE_DEVICES="", **real)
    report.finding("collective-failed", "error", "within one host", "NCCL")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "slow"), [(4, []), (3, ["alpha"]), (4, ["charlie"]), (5, ["charlie", "echo"])]
)
def test_slow_hosts_are_named(lab, together, real, count, slow):
    names = NAMES[:count]
    hosts = hosts_at(lab, *("8mbit" if name in slow else "40mbit" for name in names))
    report = Report(together(hosts, WORDS, envs=[real] * count))
    assert [(f["id"], *f["hosts"]) for f in report["findings"]] == [("host-slow", n) for n in slow]
    assert verdicts(report) == ["slow" if name in slow else "sound" for name in names]
    for pair in stage(report, "pair"):
        assert pair["slow"] == bool({*pair["hosts"]} & {*slow})


@pytest.mark.slow
def test_a_slow_link_blames_no_host(lab, together, real):
    hosts = hosts_at(lab, None, "40mbit", "40mbit", "40mbit")
    for words in (
        "qdisc add dev ens1 root handle 1: htb default 1",
        "class add dev ens1 parent 1: classid 1:1 htb rate 40mbit",
        "class add dev ens1 parent 1: classid 1:2 htb rate 8mbit",
        "filter add dev ens1 parent 1: protocol ip u32 match ip dst 10.20.0.2 flowid 1:2",
    ):
        hosts[0].configure("tc", *words.split())
    report = Report(together(hosts, WORDS, envs=[real] * 4))
    assert report.only("link-slow", "warning")["hosts"] == ["alpha", "bravo"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "name", "words"),
    [
        ("crash", "collective-failed", "killed by SIGSEGV while in the all-reduce"),
        ("miscount", "collective-wrong", "a wrong sum"),
        ("hang", "collective-failed", "did not finish in 25 s"),
    ],
)
def test_a_host_that_fails_with_all_is_named(lab, together, real, faulty, fault, name, words):
    hosts = hosts_at(lab, *["40mbit"] * 3)
    timeout = 25 if fault == "hang" else 100
    envs = [real, faulty(fault), real]
    doctors = together(hosts, f"{WORDS} --collective-timeout {timeout}", envs=envs)
    eventually(lambda: not doctors[0].running, doctors[0].describe, timeout=240)
    report = Report(doctors)
    assert report.only(name, "error", words, "Leave bravo out")["hosts"] == ["bravo"]
    assert verdicts(report) == ["sound", "fails", "sound"]
    assert_nothing_is_left(hosts)


@pytest.mark.slow
def test_the_report_comes_though_a_cable_is_cut(lab, together, shell_ranks, tmp_path):
    hosts = hosts_at(lab, None, None)
    ranks = shell_ranks(f"touch {tmp_path}/up$RANK; until [ -e {tmp_path}/cut ]; do sleep .1; done")
    doctors = together(hosts, f"{WORDS} --collective-timeout 5", envs=[ranks] * 2)
    eventually(lambda: len(list(tmp_path.glob("up?"))) == 2, "the ranks")
    with hosts[1].cable() as cable:
        cable.cut(keep_carrier=True)
        (tmp_path / "cut").touch()
        report = Report(doctors[:1])
    assert report.finding("collective-failed", "error", "did not answer")["hosts"] == ["bravo"]


@pytest.mark.slow
def test_where_the_leader_is_not_node_0(lab, start, bare, real):
    hosts = hosts_at(lab, "80mbit", "80mbit")
    words = f"{WORDS} --nnodes 2 --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 10.20.0.2"
    doctors = [start(h, f"{words} --node-rank {n}", bare, **real) for n, h in enumerate(hosts)]
    (test,) = stage(Report(doctors), "all")
    assert (test["hosts"], test["ranks"], test["outcome"]) == (NAMES[:2], 4, "passed")
    assert test["bus_bytes_per_s"] < 10.5e6


@pytest.mark.slow
@pytest.mark.parametrize("through", ["ssh", "srun"])
def test_through_other_launchers(lab, start, bare, real, through):
    need_root("a server that logs users in")
    hosts = two_hosts(lab)
    if through == "ssh":
        rigs.start_sshd(hosts)
        doctor = start(hosts[0], f"{WORDS} --hosts alpha,bravo", bare, **real)
    else:
        rigs.start_slurm(hosts)
        doctor = start(hosts[0], WORDS, bare, ["srun", "-N2", "--ntasks-per-node=1"], **real)
    (test,) = stage(Report([doctor]), "all")
    assert (test["hosts"], test["outcome"]) == (NAMES[:2], "passed")


@pytest.mark.slow
def test_status_and_ctrl_c_while_a_pair_hangs(lab, together, start, real, faulty):
    hosts = hosts_at(lab, None, None, None)
    doctors = together(hosts, WORDS, envs=[faulty("hang-in-pairs"), real, real])
    eventually((hosts[0].folder / "hanging").exists, doctors[0].describe)
    status = json.loads(start(hosts[2], "status --json").exits(0).stdout)
    assert {0, 1} <= {rank["rank"] for rank in status["ranks"]}
    doctors[2].signal(signal.SIGINT)
    doctors[0].signal(signal.SIGINT)
    assert [doctor.exits(130).stdout for doctor in doctors] == [""] * 3
    assert_nothing_is_left(hosts)
