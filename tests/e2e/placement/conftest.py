import json
import os
import subprocess
from pathlib import Path

import nvidia
import pytest

from . import trees


class Host:
    """Runs rankwire on a generated tree, with no variables but those given in capitals."""

    def __init__(self, rankwire, tree):
        self.rankwire, self.tree = rankwire, tree

    def run(self, words, stdin=None, **variables):
        env = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        env |= {"RANKWIRE_SYSROOT": self.tree.root, **variables}
        return subprocess.run(
            [self.rankwire, *words.split()],
            env={name: str(value) for name, value in env.items()},
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            timeout=30,
        )

    def text(self, words, **variables):
        done = self.run(words, **variables)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def json(self, words, **variables):
        return json.loads(self.text(f"{words} --json", **variables))

    def column(self, field, words="", **variables):
        return [rank[field] for rank in self.json(f"plan {words}", **variables)["ranks"]]

    def buses(self, words="", **variables):
        """The planned devices in short: "18 42/1" is the card on bus 18, and tile 1 on bus 42."""
        return " ".join(
            rank["pci"][5:7] + ("" if rank["tile"] is None else f"/{rank['tile']}")
            for rank in self.json(f"plan {words}", **variables)["ranks"]
        )

    def tuning(self, words="", **variables):
        """For each rank, the variables of the libraries."""
        return [
            {name: value for name, value in env.items() if not name.startswith("RANKWIRE_")}
            for env in self.column("env", words, **variables)
        ]

    def warnings(self, words="", **variables):
        return "\n".join(self.json(f"plan {words}", **variables)["warnings"])

    def refusal(self, words, status=125, **variables):
        done = self.run(words, **variables)
        assert (done.returncode, done.stdout) == (status, b""), done.stderr.decode()
        return done.stderr.decode()


@pytest.fixture
def bare(rankwire, tmp_path):
    """Two sockets of eight cores, for the test to plug things into."""
    return Host(rankwire, trees.Tree(tmp_path / "root"))


@pytest.fixture(scope="session")
def hosts(rankwire, tmp_path_factory):
    makers = {"nvidia": trees.nvidia_host, "amd": trees.amd_host, "intel": trees.aurora_host}
    return {
        name: Host(rankwire, make(tmp_path_factory.mktemp(name))) for name, make in makers.items()
    }


@pytest.fixture(scope="session")
def cc():
    def compile_c(*words):
        headers = Path(*nvidia.__path__) / "cu13/include"
        subprocess.run(
            ["cc", "-Wall", "-Werror", "-isystem", headers, *words], check=True, timeout=60
        )

    return compile_c


@pytest.fixture(scope="session")
def stand_ins(cc, tmp_path_factory):
    """A folder of libraries that stand in for the vendors', built against their own headers."""
    folder = tmp_path_factory.mktemp("libraries")
    names = {
        "nvml": "libnvidia-ml.so.1",
        "level_zero": "libze_loader.so.1",
        "cudart": "libcudart.so",
    }
    for source, library in names.items():
        cc(
            "-shared",
            "-fPIC",
            Path(__file__).parent / f"stand_ins/{source}.c",
            "-o",
            folder / library,
        )
    return folder


@pytest.fixture(scope="session")
def drivers(cc, tmp_path_factory):
    """A folder for each library of a driver that refuses calls, since any of them may be absent."""
    sources, folders = Path(__file__).parent / "stand_ins", {}
    for name, source, library, flags in (
        ("nvml", "sandboxed.c", "libnvidia-ml.so.1", []),
        ("cuda", "sandboxed.c", "libcuda.so.1", ["-DAS_CUDA"]),
        ("hsa", "hsa.c", "libhsa-runtime64.so.1", []),
    ):
        folders[name] = tmp_path_factory.mktemp(name)
        cc("-shared", "-fPIC", *flags, sources / source, "-o", folders[name] / library)
    return folders


@pytest.fixture(scope="session")
def linked(cc, tmp_path_factory):
    """The same, for GPUs that are linked as a variable says."""
    folder = tmp_path_factory.mktemp("linked")
    for source, library in ("nvlink", "libnvidia-ml.so.1"), ("xe_link", "libze_loader.so.1"):
        path = Path(__file__).parent / f"stand_ins/{source}.c"
        cc("-shared", "-fPIC", path, "-o", folder / library)
    return folder
