import subprocess

import pytest
from lab import AS_USER, Lab
from placement.trees import Tree

from . import rigs


def need_root(what):
    if AS_USER:
        pytest.skip(f"{what} changes users, which takes real root")


def two_hosts(lab):
    """Each knows the other by name, and takes its own for loopback."""
    alpha, bravo = lab.cluster(2)
    alpha.resolve("bravo", "10.20.0.2")
    bravo.resolve("alpha", "10.20.0.1")
    for host in (alpha, bravo):
        # The launchers use hwloc, whose plugins would look for displays.
        host.env |= {"HWLOC_COMPONENTS": "-gl,-opencl", "HWLOC_PLUGINS_PATH": "/dev/null"}
    return alpha, bravo


@pytest.fixture
def pair(lab):
    return two_hosts(lab)


@pytest.fixture
def ssh_pair(pair):
    need_root("sshd")
    rigs.start_sshd(pair)
    return pair


@pytest.fixture
def run(ssh_pair, rankwire, python):
    """Starts `rankwire run` on alpha, from where ssh reaches both hosts."""

    def start(flags, *words, env=None, **options):
        env = {"PYTHON_EXEC": python} | (env or {})
        return ssh_pair[0].start(rankwire, "run", *flags.split(), *words, env=env, **options)

    return start


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """The host to submit from."""
    need_root("slurmd")
    with Lab(tmp_path_factory.mktemp("slurm")) as lab:
        hosts = two_hosts(lab)
        rigs.start_slurm(hosts)
        yield hosts[0]


@pytest.fixture(scope="session")
def machine(rankwire, tmp_path_factory):
    """machine() makes a topology file: two sockets of eight cores, with two GPUs on each."""

    def make(openable=range(4), allowed=None):
        tree = Tree(tmp_path_factory.mktemp("machine"))
        for gpu in range(4):
            tree.nvidia(f"0000:{gpu + 1}0:00.0", gpu // 2, openable=gpu in openable)
        if allowed:
            tree.allow(allowed)
        path = tree.root / "machine.json"
        env = {"RANKWIRE_SYSROOT": str(tree.root)}
        path.write_bytes(subprocess.check_output([rankwire, "topo", "--json"], env=env))
        return str(path)

    return make
