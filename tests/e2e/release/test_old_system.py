"""The x86-64 wheel and tarball at work in old_system.py."""

import json
import os
import sys
from dataclasses import dataclass

import pytest
from lab import Lab
from package.common import assert_trained, ended

from .common import find_by_name, tarball, version_line, wheel
from .old_system import UID, OldSystem

pytestmark = [
    pytest.mark.dist,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user"),
]

TORCH = {"oldest": "2.3.1", "newest": "2.16.0"}
TRAIN = "train.py", "--steps=20"


@dataclass
class Installed:
    system: OldSystem
    command: str
    kind: str
    torch: str

    def start(self, host, *words, **variables):
        return self.system.start(host, self.command, *words, **variables)


@pytest.fixture(
    scope="module",
    params=[(kind, torch) for kind in ("wheel", "tarball") for torch in TORCH],
    ids="-".join,
)
def installed(request, tmp_path_factory):
    kind, torch = request.param
    # The release of Python for which PyTorch is installed.
    python = "python={}.{}".format(*sys.version_info)
    system = OldSystem(tmp_path_factory.mktemp("root"), python, f"torch-{torch}")
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        host = lab.host("login")
        if kind == "wheel":
            command = system.install_wheel(host, wheel("x86_64"))
        else:
            command = system.install_tarball(host, tarball("x86_64"))
    return Installed(system, command, kind, TORCH[torch])


@pytest.fixture
def pair(lab):
    return find_by_name(lab.cluster(2))


def as_rank(rank):
    """What a scheduler's script would set."""
    return {"RANK": rank, "WORLD_SIZE": 2, "MASTER_ADDR": "alpha", "MASTER_PORT": 29500}


def assert_equal_weights(processes, ranks):
    for process in processes:
        ended(process).exits(0)
    assert f"weights are equal on all {ranks} ranks" in processes[0].stdout


def test_the_system_is_old_and_bare(installed, host):
    program = """if True:
        import ctypes, errno, importlib.metadata, os, shutil
        libc = ctypes.CDLL(None, use_errno=True)
        has_pidfd = libc.syscall(434, os.getpid(), 0) >= 0 or ctypes.get_errno() != errno.ENOSYS
        compilers = [name for name in ("cc", "gcc", "clang") if shutil.which(name)]
        print(os.confstr("CS_GNU_LIBC_VERSION"), os.geteuid(), has_pidfd, compilers)
        print(os.listdir("/usr/bin"), os.path.exists("/lib"), importlib.metadata.version("torch"))
    """
    seen = installed.system.start(host, "python", "-c", program).exits(0).stdout
    assert seen == f"glibc 2.28 {UID} False []\n['env'] False {installed.torch}\n"
    assert installed.start(host, "--version").exits(0).stdout == version_line()


@pytest.mark.parametrize("options", [[], ["--preload"]], ids=["plain", "preload"])
def test_one_host(installed, host, options):
    launcher = installed.start(host, "run", "--nproc-per-node=2", *options, *TRAIN)
    assert_equal_weights([launcher], 2)
    assert launcher.stderr.count("rankwire:") == 1, launcher.stderr


@pytest.mark.parametrize("options", [[], ["--preload"]], ids=["plain", "preload"])
def test_two_hosts(installed, pair, options):
    run = "run", "--nnodes=2", "--master-addr=alpha", *options
    launchers = [installed.start(h, *run, f"--node-rank={i}", *TRAIN) for i, h in enumerate(pair)]
    assert_equal_weights(launchers, 2)
    assert "(alpha ens3, bravo ens5), proven in" in launchers[0].stderr


def test_exec(installed, pair):
    words = "exec", "--", "python", *TRAIN
    assert_equal_weights([installed.start(h, *words, **as_rank(i)) for i, h in enumerate(pair)], 2)


@pytest.mark.parametrize("installed", [("wheel", t) for t in TORCH], ids="-".join, indirect=True)
def test_init(installed, pair):
    words = "python", "python/train_pytorch.py"
    ranks = [installed.system.start(host, *words, **as_rank(i)) for i, host in enumerate(pair)]
    assert_trained(ranks[0], ranks=2)
    ended(ranks[1]).exits(0)


def test_a_hang_is_explained(installed, host):
    limits = "--stall-notice=2", "--hang-timeout=4"
    launcher = ended(installed.start(host, "run", "--nproc-per-node=2", *limits, "hang.py"))
    assert launcher.wait() != 0
    assert "Missing: rank 1." in launcher.stderr
    assert "load_batch (hang.py:11)" in launcher.stderr


def test_selftest(installed, host):
    ended(installed.start(host, "selftest", "--timeout=200", "--report=selftest.json")).exits(0)
    assert installed.torch in json.dumps(
        json.loads((installed.system.home / "selftest.json").read_text())
    )


@pytest.mark.parametrize("python", ["3.10", "3.15"])
def test_one_wheel_serves_the_oldest_and_the_newest_python(host, tmp_path, python):
    system = OldSystem(tmp_path / "root", f"python={python}")
    system.install_wheel(host, wheel("x86_64"))
    (system.home / "who.py").write_text(
        "import rankwire, sys; print('%d.%d' % sys.version_info[:2], rankwire.whoami().rank)"
    )
    for options in ("", "--preload"):
        printed = system.shell(host, f"python -m rankwire run --nproc-per-node=2 {options} who.py")
        assert sorted(printed.splitlines()) == [f"{python} 0", f"{python} 1"]
