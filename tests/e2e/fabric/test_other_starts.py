"""The proof under `serve`, `--hosts` and init(). test_launch.py has its verdicts."""

import json
import signal
import sys

import pytest
from frameworks.serving import scripted_engines
from launchers import rigs
from launchers.conftest import need_root
from placement.trees import Tree

DEAD = "mlx5_1:1 on bravo is active, but reaches nothing"
KEPT = "=mlx5_0:1"


@pytest.fixture
def hosts(rails):
    hosts = rails.cluster(3, cross=True)
    hosts[1].ports[1].cut()
    for host in hosts:
        # Or the network proof would take its time to rank the ports' interfaces.
        host.lab_host.env["RANKWIRE_INTERFACE"] = "10.20.0.0/24"
    return hosts


@pytest.fixture
def gpus(tmp_path):
    """Two, each on a switch with one of the ports."""
    tree = Tree(tmp_path / "machine")
    for number, bus in enumerate("18"):
        tree.nvidia(f"0000:{bus}4:00.0", number, f"{bus}0")
        tree.nic(f"mlx5_{number}", f"0000:{bus}6:00.0", number, f"{bus}0", kind="Ethernet")
    return {"RANKWIRE_SYSROOT": str(tree.root)}


def test_vllm_is_given_no_nics_on_a_host_that_has_lost_one(hosts, gpus, rankwire, tmp_path):
    vllm = scripted_engines(tmp_path) / "vllm"
    serve = rankwire, "serve", "--nnodes=3", "--master-addr=10.20.0.1"
    launchers = [
        host.start(*serve, f"--node-rank={node}", vllm, "serve", "m", "-dp=3", "-tp=2", env=gpus)
        for node, host in enumerate(hosts)
    ]
    for launcher in launchers:
        launcher.prints("ready, with worker")
    launchers[0].prints(DEAD).signal(signal.SIGTERM)
    given = [json.loads(each.exits(143).stdout.splitlines()[0])["env"] for each in launchers]
    assert [env.get("NCCL_IB_HCA") for env in given] == [None, KEPT, None]
    for name in ("VLLM_GPU_NIC_PCIE_MAPPING", "UCX_NET_DEVICES", "NVSHMEM_ENABLE_NIC_PE_MAPPING"):
        assert [name in env for env in given] == [True, False, True]


@pytest.mark.slow
def test_nor_are_the_ranks_that_ssh_starts(hosts, gpus, rankwire):
    need_root("sshd")
    for host in hosts:
        host.lab_host.env |= gpus
    rigs.start_sshd([host.lab_host for host in hosts])
    flags = "--hosts 10.20.0.1,10.20.0.2,10.20.0.3 --nproc-per-node 2 --no-python"
    rank = "sh", "-c", "echo $RANK $NCCL_IB_HCA $NVSHMEM_HCA_LIST"
    launcher = hosts[0].start(rankwire, "run", *flags.split(), *rank).exits(0, DEAD)
    given = [line.split()[1:] for line in sorted(launcher.stdout.splitlines())]
    pinned = [["mlx5_0:1"], ["mlx5_1:1"]]
    assert given == [*pinned, [KEPT], [KEPT], *pinned]


@pytest.mark.slow
def test_init_sets_the_variables_in_the_running_process(hosts, package):
    script = (
        "import os, rankwire; rankwire.init(process_group=False, backend='nccl');"
        "print(os.environ.get('NCCL_IB_HCA'))"
    )
    env = package | {"WORLD_SIZE": "3", "LOCAL_RANK": "0", "MASTER_ADDR": "10.20.0.1"}
    ranks = [
        host.start(sys.executable, "-c", script, env=env | {"RANK": str(rank)})
        for rank, host in enumerate(hosts)
    ]
    assert [rank.exits(0).stdout.strip() for rank in ranks] == ["None", KEPT, "None"]
    ranks[0].exits(0, DEAD)
