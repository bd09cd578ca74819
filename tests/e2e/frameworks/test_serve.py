"""`rankwire serve`, with a script in the engine's place, and with made-up GPUs."""

import json
import os
import re
import signal
import time

import pytest
from lab import Nic
from launchers import rigs
from launchers.conftest import need_root
from placement import trees

from .serving import scripted_engines


@pytest.fixture
def engines(tmp_path):
    return scripted_engines(tmp_path)


@pytest.fixture
def serve(rankwire, engines):
    def start(host, line, **env):
        env["PATH"] = f"{engines}:{host.env['PATH']}"
        return host.start(rankwire, "serve", *line.split(), env=env)

    return start


@pytest.fixture
def hosts(lab):
    hosts = lab.cluster(2)
    hosts[1].resolve("alpha", "10.20.0.1")
    return hosts


@pytest.fixture
def serve_on_all(serve, lab):
    def start(line, envs=({}, {}, {}, {}), **env):
        place = f"--nnodes {len(lab.hosts)} --master-addr alpha --node-rank"
        return [
            serve(host, f"{place} {node} {line}", **env | envs[node])
            for node, host in enumerate(lab.hosts)
        ]

    return start


@pytest.fixture(scope="module")
def gpus(tmp_path_factory):
    return {"RANKWIRE_SYSROOT": str(trees.nvidia_host(tmp_path_factory.mktemp("nvidia")).root)}


def told(*launchers):
    """What each engine was given, by node rank. Then stops them."""
    for launcher in launchers:
        launcher.prints("ready, with worker")
    launchers[0].signal(signal.SIGTERM)
    return [json.loads(launcher.exits(143).stdout.splitlines()[0]) for launcher in launchers]


def line_of(given):
    return re.sub(r"\b1[2-9]\d{3}\b", "PORT", " ".join(given["words"]))


def kill_worker(launcher, number=signal.SIGKILL):
    pid = int(re.search(r"with worker (\d+)", launcher.prints("ready, with worker").stdout)[1])
    os.kill(pid, number)
    return pid


def verdict(launcher):
    return launcher.stderr[launcher.stderr.index("rankwire: vLLM failed first") :]


# Starting


@pytest.mark.usefixtures("hosts")
def test_each_host_gets_its_flags_and_addresses(serve_on_all, gpus):
    stale = {
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "PET_NPROC_PER_NODE": "8",
        "RANKWIRE_MASK": "1",
        "RANKWIRE_THREADS": "many",
        "RANKWIRE_HANG_TIMEOUT": "soon",
    }
    launchers = serve_on_all("vllm serve $$m${local_rank} -tp 4 -dp=4", **gpus, **stale)
    first, second = told(*launchers)
    users = "serve $$m${local_rank} -tp 4 -dp=4 --nnodes 2 --node-rank"
    shared = "--master-addr 10.20.0.1 --master-port PORT --data-parallel-rpc-port PORT"
    assert line_of(first) == f"{users} 0 {shared}"
    assert line_of(second) == f"{users} 1 {shared} --headless --api-server-count 0"
    assert first["words"][-4:] == second["words"][-7:-3]
    for node, (given, interface) in enumerate([(first, "ens3"), (second, "ens5")]):
        env = given["env"]
        assert env["VLLM_HOST_IP"] == f"10.20.0.{node + 1}"
        assert (env["GLOO_SOCKET_IFNAME"], env["NCCL_SOCKET_IFNAME"]) == (
            interface,
            f"={interface}",
        )
        assert len(env["VLLM_GPU_NIC_PCIE_MAPPING"].split(",")) == 8
        assert not [name for name in env if re.match("RANK$|LOCAL_|MASTER_|CUDA_|TORCHEL", name)]
    assert "vLLM with dp 4, pp 1, tp 4: 16 ranks on 2 hosts, nccl" in launchers[1].stderr


def test_on_one_host_the_line_is_left_as_it_is(serve, host):
    (given,) = told(serve(host, "env A=1 vllm serve model -tp 2 --nnodes 1"))
    assert (line_of(given), given["env"]["A"]) == ("serve model -tp 2 --nnodes 1", "1")


def test_a_line_that_was_written_for_two_hosts_needs_no_flag_of_ours(serve, hosts):
    line = "vllm serve m --nnodes=2 --tensor_parallel 2 --master-addr alpha --master-port 7 -r"
    first, second = told(serve(hosts[0], f"{line} 0"), serve(hosts[1], f"{line} 1 --headless"))
    kept = "serve m --tensor_parallel 2 --master-port 7"
    added = "--master-addr 10.20.0.1 --data-parallel-rpc-port PORT"
    assert line_of(first) == f"{kept} --nnodes 2 --node-rank 0 {added}"
    assert line_of(second).startswith(f"{kept} --headless --nnodes 2 --node-rank 1 {added}")


@pytest.mark.usefixtures("hosts")
def test_a_line_that_numbers_its_own_replicas_gets_only_the_network(serve_on_all):
    line = "serve m -dp 3 -dpl 1 --data-parallel-address 10.20.0.1"
    _, second = told(*serve_on_all(f"vllm {line}"))
    assert (line_of(second), second["env"]["VLLM_HOST_IP"]) == (line, "10.20.0.2")


@pytest.mark.usefixtures("hosts")
def test_the_engine_does_not_get_the_port_at_which_the_hosts_meet(serve_on_all):
    for given in told(*serve_on_all("vllm serve m -tp 2 --master-port 29500")):
        assert re.findall(r"--master-port (\w+)", line_of(given))[-1] == "PORT"


@pytest.mark.usefixtures("hosts")
@pytest.mark.parametrize("flag", ["--grpc", "--grpc-port 50051"])
def test_only_a_host_with_an_api_is_asked_for_grpc(serve_on_all, flag):
    first, second = told(*serve_on_all(f"vllm serve m {flag} -tp 2"))
    assert line_of(first).startswith(f"serve m {flag} -tp 2 --nnodes")
    assert line_of(second).startswith("serve m -tp 2 --nnodes")


@pytest.mark.usefixtures("hosts")
def test_no_nics_are_mapped_for_devices_that_a_wrapper_may_change(serve_on_all, gpus):
    for given in told(*serve_on_all("env CUDA_VISIBLE_DEVICES=4,5 vllm serve m -tp 4", **gpus)):
        assert "VLLM_GPU_NIC_PCIE_MAPPING" not in given["env"]


def test_behind_a_load_balancer_each_replica_keeps_its_api(serve_on_all, lab):
    for host in lab.cluster(4)[1:]:
        host.resolve("alpha", "10.20.0.1")
    given = told(*serve_on_all("vllm serve m -dp 2 -tp 2 --data-parallel-external-lb"))
    assert ["--headless" in each["words"] for each in given] == [False, True, False, True]


def test_sglang_over_ipv6(serve_on_all, lab):
    for node, name in enumerate(["alpha", "bravo"]):
        lab.host(name, Nic(f"eth{node}", f"fd00::{node + 1}/64", "lan")).resolve("alpha", "fd00::1")
    _, second = told(*serve_on_all("sglang serve m --tp 2 --dp 2 --enable-dp-attention"))
    assert line_of(second).endswith("--nnodes 2 --node-rank 1 --dist-init-addr [fd00::1]:PORT")
    assert second["env"]["SGLANG_HOST_IP"] == "fd00::2"


@pytest.mark.usefixtures("hosts")
def test_a_diffusion_model_is_not_taken_for_one_worker(serve_on_all):
    _, second = told(*serve_on_all("sglang serve m --num-gpus 16"))
    assert line_of(second).endswith("16 --nnodes 2 --node-rank 1 --dist-init-addr 10.20.0.1:PORT")


@pytest.mark.usefixtures("hosts")
def test_the_users_address_for_sglang_stands_if_it_is_the_hosts(serve_on_all):
    launchers = serve_on_all("sglang serve m --tp 2", HOST_IP="10.20.0.1")
    first, second = (given["env"].get("SGLANG_HOST_IP") for given in told(*launchers))
    assert (first, second) == (None, "10.20.0.2")
    assert "HOST_IP=10.20.0.1 is not an address of this host" in launchers[1].stderr


@pytest.mark.usefixtures("hosts")
@pytest.mark.parametrize("flag", ["--no-preflight", "--no-tuning"])
def test_without_the_proof_the_hosts_are_still_joined(serve_on_all, flag):
    for given in told(*serve_on_all(f"{flag} vllm serve m --config sizes.yaml")):
        assert "--master-addr 10.20.0.1 " in line_of(given)
        assert "VLLM_HOST_IP" not in given["env"]


def test_over_ssh_and_under_slurm(rankwire, engines, hosts):
    need_root("sshd and slurmd")
    line = engines / "vllm", "serve", "m", "-pp", "2"
    rigs.start_sshd(hosts)
    rigs.start_slurm(hosts)
    hosts[0].resolve("bravo", "10.20.0.2")
    for launch in (
        (rankwire, "serve", "--hosts", "alpha:8,bravo:8"),
        ("srun", "--nodes=2", "--ntasks-per-node=1", rankwire, "serve"),
    ):
        job = hosts[0].start(*launch, *line, env={"BEHAVIOUR": "wait"}).prints("ready, with", 2)
        assert job.stdout.count('"--master-addr", "10.20.0.1"') == 2
        assert job.stdout.count('"--headless"') == 1
        job.signal(signal.SIGTERM)
        job.wait()


# Refusing


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("python train.py", 2, "'python' starts no engine"),
        ("--nproc-per-node 2 vllm serve m", 2, "--nproc-per-node is for 'rankwire run'"),
        ("--nnodes 2 vllm serve m --nnodes 3", 2, "the engine's own --nnodes is 3"),
        ("--nnodes 1:2 --rdzv-backend c10d vllm serve m", 2, "size is fixed"),
        ("vllm serve m -tp 4 -dp 4", 125, "needs 16 devices on each host, but this one has 8"),
        ("/nowhere/vllm serve m", 127, "cannot run /nowhere/vllm"),
    ],
)
def test_refusals(serve, host, gpus, line, status, words):
    assert serve(host, line, **gpus).exits(status, words).stdout == ""


@pytest.mark.usefixtures("hosts")
@pytest.mark.parametrize(
    ("line", "envs", "words"),
    [
        ("m", ({}, {}), "1 worker (dp 1, pp 1, tp 1), which cannot be spread evenly over 2 hosts"),
        ("m -dp 3 -tp 2", ({}, {}), "a replica has 2 workers and a host 3"),
        ("m -tp 2 --distributed-executor-backend ray", ({}, {}), "to another launcher"),
        ("m -tp 2", ({}, {"VLLM_HOST_IP": "172.17.0.1"}), "VLLM_HOST_IP=172.17.0.1"),
    ],
)
def test_refusals_on_every_host(serve_on_all, line, envs, words):
    for launcher in serve_on_all(f"vllm serve {line}", envs):
        assert launcher.exits(125, words).stdout == ""


def test_hosts_with_different_sizes_are_refused(serve, hosts):
    line = "--nnodes 2 --master-addr alpha --node-rank {} vllm serve m -tp {}"
    for launcher in [serve(hosts[0], line.format(0, 2)), serve(hosts[1], line.format(1, 4))]:
        launcher.exits(125, "alpha has vLLM with dp 1, pp 1, tp 2, and bravo has vLLM with dp 1")


def test_help_is_the_engines_own(serve, host):
    assert "--help=all" in serve(host, "vllm serve --help=all", BEHAVIOUR="quit").exits(0).stdout


def test_a_dry_run_is_no_failure(serve, host):
    assert "--dry-run" in serve(host, "sglang serve m --dry-run", BEHAVIOUR="quit").exits(0).stdout


def test_run_points_to_serve(rankwire, host):
    host.start(rankwire, "run", "vllm", "serve", "m").exits(127, "use 'rankwire serve'")


# Ending


def test_a_lost_worker_gives_one_verdict_though_its_engine_exits_with_0(serve_on_all, hosts):
    first, second = serve_on_all("vllm serve m -tp 2", BEHAVIOUR="notice")
    pid = kill_worker(second)
    words = f"its process VLLM::Worker_TP1 (pid {pid}) was killed by SIGKILL"
    assert verdict(first.exits(1, "on bravo (node rank 1", words)) == verdict(second.exits(1))
    assert all(host.is_left_empty() for host in hosts)


@pytest.mark.usefixtures("hosts")
def test_the_lost_worker_is_to_blame_though_another_hosts_engine_goes_first(serve_on_all):
    first, second = serve_on_all("vllm serve m -tp 2", [{"BEHAVIOUR": b} for b in ("notice", "no")])
    first.prints("ready")
    pid = kill_worker(second)
    time.sleep(0.5)
    kill_worker(first)
    first.exits(1, "on bravo", f"(pid {pid}) was killed")


def test_a_worker_that_exits_is_not_explained_by_old_lines(serve, host, tmp_path):
    launcher = serve(host, f"--tee 3 --log-dir {tmp_path} vllm serve m", BEHAVIOUR="notice")
    kill_worker(launcher, signal.SIGUSR1)
    launcher.exits(1, "see that process's last lines in the engine's output")
    assert "an old warning" not in verdict(launcher)


@pytest.mark.slow
def test_an_engine_that_does_not_notice_is_stopped_unless_that_is_its_design(serve, lab):
    deaf, tolerant = (
        serve(lab.host(name), f"vllm serve m {flag}", BEHAVIOUR="wait")
        for name, flag in [("deaf", ""), ("tolerant", "--enable-fault-tolerance")]
    )
    kill_worker(tolerant)
    kill_worker(deaf)
    deaf.exits(1, "was killed by SIGKILL")
    assert tolerant.running


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        ("quit", "exited with status 0, but was not told to stop"),
        ("raise", "| ValueError: no such"),
    ],
)
def test_an_engine_that_ends_by_itself_is_restarted(serve, host, behaviour, words):
    launcher = serve(host, "--max-restarts 1 vllm serve m", BEHAVIOUR=behaviour)
    assert launcher.exits(1, words, "restart 1 of 1").stdout.count('"words"') == 2


def test_a_signal_reaches_the_engine_before_its_workers(serve_on_all, hosts, rankwire):
    launchers = [
        each.prints("ready") for each in serve_on_all("vllm serve m -tp 2", BEHAVIOUR="wait")
    ]
    status = hosts[0].start(rankwire, "status").exits(0).stdout
    assert "an engine starts its own workers" in status
    launchers[0].signal(signal.SIGTERM)
    for launcher in launchers:
        launcher.exits(143, "alpha (node rank 0) was told to stop by SIGTERM")
        assert "stopping; the worker lives" in launcher.stdout
    assert all(host.is_left_empty() for host in hosts)


def test_ctrl_c_reaches_an_engine_behind_a_shell(serve, host, tmp_path):
    (tmp_path / "wrapper").write_text('"$@"\necho over\n')
    launcher = serve(host, f"bash {tmp_path}/wrapper vllm serve m").prints("ready")
    launcher.signal(signal.SIGINT)
    assert "stopping; the worker" in launcher.exits(130).stdout


def test_the_engine_has_the_time_that_it_was_given_for_its_requests(serve, host):
    launcher = serve(host, "--shutdown-timeout 0.1 vllm serve m --shutdown-timeout 60", DRAIN="0.5")
    launcher.prints("ready").signal(signal.SIGTERM)
    assert "stopping; the worker lives" in launcher.exits(143).stdout


def test_a_stop_is_a_failure_only_after_a_fatal_loss(serve, lab):
    cases = {
        "cancelled": ("", signal.SIGTERM, 143),  # scancel signals every process
        "tolerant": ("--enable-fault-tolerance", signal.SIGKILL, 143),
        "broken": ("", signal.SIGKILL, 1),
    }
    started = [
        (serve(lab.host(name), f"vllm serve m {flag}", BEHAVIOUR="wait"), number, status)
        for name, (flag, number, status) in cases.items()
    ]
    for launcher, number, status in started:
        kill_worker(launcher, number)
        time.sleep(0.2)
        launcher.signal(signal.SIGTERM)
        launcher.exits(status)
