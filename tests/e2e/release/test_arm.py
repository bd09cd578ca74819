"""The aarch64 build under QEMU's user-mode emulation, with glibc 2.28."""

import sys

import pytest
from package.common import ROOT, ended, need_python, output

from .common import find_by_name, need, tarball, unpack, version_line, wheel

pytestmark = pytest.mark.dist

# The start of an ELF header: 64 bits, little-endian, executable or shared, aarch64.
MAGIC = r"\x7fELF\x02\x01" + r"\x00" * 10 + r"\x02\x00\xb7\x00"
MASK = r"\xff" * 6 + r"\x00" * 10 + r"\xfe\xff\xff\xff"
# Since Linux 6.7 a user namespace can have a binfmt_misc of its own. Before, the mount fails.
REGISTER = (
    "cd; mkdir -p binfmt; mount -t binfmt_misc none binfmt"
    f"; printf %s ':arm:M::{MAGIC}:{MASK}:/usr/bin/qemu-aarch64:' >binfmt/register"
    '; exec "$@"'
)


@pytest.fixture
def on_arm(lab):
    """on_arm(host, *words) starts them where Arm programs run, and so do those that they start."""
    sysroot = need("toolchain", "aarch64") / "sysroot"

    def start(host, *words, env=None):
        apart = "unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", REGISTER, "sh"
        return host.start(*apart, *words, env={"QEMU_LD_PREFIX": str(sysroot)} | (env or {}))

    if start(lab.host("trial"), "true").wait() != 0:
        pytest.skip("this kernel gives a user namespace no binfmt_misc of its own")
    return start


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    return [unpack(tarball(arch), folder) / "bin/rankwire" for arch in ("aarch64", "x86_64")]


def test_unit_tests(host):
    meson = need("python", "dist").with_name("meson")
    build = ROOT / "build-release/aarch64"
    output(meson, "compile", "-C", build, env=host.env | {"PATH": f"{meson.parent}:/usr/bin:/bin"})
    summary = output(*host.command(meson, "test", "-C", build, "--no-rebuild", "-t10"))
    for source in (ROOT / "tests/unit").glob("test_*.c"):
        assert f"{source.stem.removeprefix('test_')} " in summary


def test_it_trains_beside_an_x86_host(lab, on_arm, commands):
    """The Arm launcher leads, and serves the store. The ranks' PyTorch is not emulated."""
    alpha, bravo = find_by_name(lab.cluster(2))
    env = {"PYTHON_EXEC": need_python("torch")}
    run = "run", "--nnodes=2", "--nproc-per-node=2", "--master-addr=alpha"
    train = ROOT / "examples/train.py", "--cpu", "--steps=20"
    first = on_arm(alpha, commands[0], *run, "--node-rank=0", *train, env=env)
    second = bravo.start(commands[1], *run, "--node-rank=1", *train, env=env)
    ended(first).exits(0, "4 ranks on 2 hosts", "(alpha ens3, bravo ens5), proven in")
    ended(second).exits(0)
    assert "weights are equal on all 4 ranks" in first.stdout


def test_the_wheel_in_an_arm_python(lab, on_arm, commands):
    """Its ranks use the library, and an x86 host hears of their failure."""
    alpha, bravo = find_by_name(lab.cluster(2))
    python = need("conda", "python-aarch64", "--platform=linux-aarch64", "--no-pyc", "python=3.12")
    python /= "bin/python3.12"
    pip = sys.executable, "-m", "pip", "install", "--no-index", "--no-deps"
    output(*pip, "--platform=manylinux_2_28_aarch64", "--target", bravo.folder, wheel("aarch64"))
    module = python, "-m", "rankwire"
    assert on_arm(bravo, *module, "--version").exits(0).stdout == version_line()

    (bravo.folder / "job.py").write_text(
        "import platform, rankwire\n"
        "if rankwire.whoami().rank == 3:\n"
        "    raise ValueError(f'bad batch on {platform.machine()}')\n"
    )
    run = "run", "--nnodes=2", "--nproc-per-node=2", "--master-addr=alpha"
    first = alpha.start(commands[1], *run, "--node-rank=0", "--no-python", "true")
    second = on_arm(bravo, *module, *run, "--node-rank=1", "job.py")
    for launcher in (first, second):
        launcher.exits(1, "rank 3 failed first, on bravo", "ValueError: bad batch on aarch64")
