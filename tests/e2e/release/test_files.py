"""What a release holds."""

import re
import shlex
import shutil
import sys
import zipfile

import pytest
from package.common import ROOT, assert_licences_are_carried, ended, output

from .common import ARCHITECTURES, DIST, need, released, tarball, unpack, version_line, wheel

pytestmark = pytest.mark.dist

PART_OF_GLIBC = re.compile(r"lib(c|dl|m|pthread|rt)\.so|ld-linux")


@pytest.fixture(params=[(k, a) for k in ("wheel", "tarball") for a in ARCHITECTURES], ids="-".join)
def unpacked(request, tmp_path):
    kind, arch = request.param
    if kind == "tarball":
        return unpack(tarball(arch), tmp_path)
    with zipfile.ZipFile(wheel(arch)) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def binaries(folder):
    found = [p for p in folder.rglob("*") if p.is_file() and p.read_bytes()[:4] == b"\x7fELF"]
    assert len(found) >= 5
    return found


def test_checksums():
    assert output("sha256sum", "--check", "SHA256SUMS", cwd=DIST).count(": OK") == 5


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_wheel_is_small_and_audited(arch):
    assert wheel(arch).stat().st_size < 5e6
    report = " ".join(
        output(need("python", "dist"), "-m", "auditwheel", "show", wheel(arch)).split()
    )
    assert int(re.search(rf'platform tag: "manylinux_2_(\d+)_{arch}"', report)[1]) <= 28


def test_binaries_need_only_an_old_glibc(unpacked):
    for binary in binaries(unpacked):
        headers = output("readelf", "--wide", "--dynamic", "--sections", "--version-info", binary)
        assert all(map(PART_OF_GLIBC.match, re.findall(r"Shared library: \[(.*)\]", headers)))
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 28
        assert not re.search(r"RPATH|RUNPATH|\.symtab", headers), binary
        assert str(ROOT).encode() not in binary.read_bytes()


def test_libraries_export_nothing_foreign(unpacked):
    for library in (binary for binary in binaries(unpacked) if ".so" in binary.name):
        names = output("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
        foreign = {name for name in names if not name.startswith("rw_")}
        assert foreign == ({"getenv", "secure_getenv"} if "preload" in library.name else set())


def test_arm_binaries_load_with_pages_of_64_kb(tmp_path):
    for binary in binaries(unpack(tarball("aarch64"), tmp_path)):
        segments = output("readelf", "--wide", "--segments", binary)
        assert set(re.findall(r"LOAD .* (\S+)", segments)) == {"0x10000"}


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_licences_are_those_of_the_archives_that_were_linked(arch, tmp_path):
    steps = output("ninja", "-C", ROOT / "build-release" / arch, "-t", "commands", "rankwire")
    linked = set(re.findall(r" /\S+/lib(\w+)\.a\b", steps))
    assert_licences_are_carried(unpack(tarball(arch), tmp_path), linked)
    with zipfile.ZipFile(wheel(arch)) as archive:
        archive.extractall(tmp_path / "wheel")
    assert_licences_are_carried(next(tmp_path.glob("wheel/*.data/data")), linked)


def test_a_c_program_builds_against_a_tarball_that_was_moved(host, tmp_path):
    folder = unpack(tarball("x86_64"), tmp_path).rename(tmp_path / "my own tools")
    for file in ("man/man1/rankwire.1", "zsh/site-functions/_rankwire", "bash-completion"):
        assert (folder / "share" / file).exists()
    (tmp_path / "who.c").write_text(r"""
        #include <rankwire.h>
        #include <stdio.h>
        int main(void)
        {
            rw_error error;
            rw_plan *plan = rw_plan_self(NULL, rw_request_new(NULL, &error), &error);
            printf("rankwire %s\n", plan ? rw_version() : error.text);
        }
    """)
    env = host.env | {"PKG_CONFIG_LIBDIR": str(folder / "lib/pkgconfig")}
    flags = shlex.split(output("pkg-config", "--cflags", "--libs", "rankwire", env=env))
    output("cc", "who.c", *flags, f"-Wl,-rpath,{folder}/lib", "-o", "who", cwd=tmp_path)
    assert host.start(tmp_path / "who").exits(0).stdout.split() == version_line().split()[:2]


def test_the_sdist_builds_with_this_systems_libraries(tmp_path):
    pip = sys.executable, "-m", "pip", "install", "--no-cache-dir"
    output(*pip, "--target", tmp_path, released(".tar.gz"))
    assert output(tmp_path / "bin/rankwire", "--version") == version_line()


def test_the_gpu_kit_reports_each_step(host, tmp_path):
    output(ROOT / "packaging/gpu-kit/assemble", tmp_path / "made")
    kit = shutil.move(tmp_path / "made", tmp_path / "the kit")
    python = need("python", "torch")
    check = host.start(kit / "check", "results", env={"PYTHON": str(python)})
    ended(check).exits(0)
    assert "weights are equal on all 2 ranks" in check.stdout
    names = sorted(file.name for file in (host.folder / "results").iterdir())
    assert names == ["check.log", "doctor.json", "selftest.json", "topo.json"]

    without_torch = host.start(kit / "check", "results", env={"PYTHON": sys.executable})
    assert ended(without_torch).wait() & (1 | 2 | 8) == 1 | 8
