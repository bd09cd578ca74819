"""The files of `make dist`, and what the tests install to try them with."""

import os
import re
import tarfile

from package.common import ROOT, output

ARCHITECTURES = ("x86_64", "aarch64")
DIST = ROOT / "dist"


def released(ending):
    """dist/ may also hold older releases, and the wheel of `make wheel`."""
    (name,) = re.findall(rf"rankwire-[\d.]+{ending}$", (DIST / "SHA256SUMS").read_text(), re.M)
    return DIST / name


def wheel(arch):
    return released(f"-py3-none-manylinux_2_28_{arch}.whl")


def tarball(arch):
    return released(f"-linux-{arch}.tar.gz")


def unpack(archive, folder):
    """Gives the one folder that it holds."""
    with tarfile.open(archive) as opened:
        (top,) = {name.split("/")[0] for name in opened.getnames()}
    folder.mkdir(parents=True, exist_ok=True)
    output("tar", "-xf", archive, "-C", folder)
    return folder / top


def need(script, *arguments):
    """conda-forge is told to choose builds that run with the old glibc."""
    env = os.environ | {"CONDA_OVERRIDE_GLIBC": "2.28"}
    return ROOT / output(ROOT / f"scripts/need-{script}", *arguments, env=env).strip()


def version_line():
    version = released(".tar.gz").name.removeprefix("rankwire-").removesuffix(".tar.gz")
    with tarfile.open(released(".tar.gz")) as sdist:
        commit = sdist.extractfile(f"rankwire-{version}/packaging/commit.txt").read().decode()
    assert output("git", "cat-file", "-t", commit.strip(), cwd=ROOT) == "commit\n"
    return f"rankwire {version} (commit {commit[:12]})\n"


def find_by_name(hosts):
    for host in hosts:
        for number, other in enumerate(hosts, 1):
            if other is not host:
                host.resolve(other.name, f"10.20.0.{number}")
    return hosts
