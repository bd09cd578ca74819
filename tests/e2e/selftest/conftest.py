import json
import shutil
import sys
import uuid
from pathlib import Path

import pytest
from package.conftest import dist, install, installed, wheel  # noqa: F401
from placement import trees
from placement.conftest import cc  # noqa: F401

STAND_INS = Path(__file__).with_name("stand_ins")
BUSES = "14", "35", "9a"
collect_ignore = ["stand_ins"]


def uuid_of(bus):
    return f"GPU-{uuid.UUID(bus * 16)}"


class Outcome:
    def __init__(self, process, report):
        self.process, self.report = process, report
        self.checks = {(each["part"], each["subject"]): each for each in report["checks"]}

    def subjects(self, result):
        return [subject for (_, subject), each in self.checks.items() if each["result"] == result]

    def has(self, part, subject, result, *words):
        check = self.checks[part, subject]
        assert check["result"] == result, check
        assert all(word in check["detail"] for word in words), check
        return self


@pytest.fixture
def selftest(rankwire, host):
    """Runs it to its end. The tests' own Python, which it gets by default, has no PyTorch."""

    def run(status, *words, command=rankwire, **variables):
        file = host.folder / "report.json"
        file.unlink(missing_ok=True)
        env = {"PYTHON_EXEC": sys.executable} | {k: str(v) for k, v in variables.items()}
        process = host.start(command, "selftest", f"--report={file}", *words, env=env)
        process.popen.wait(700)
        process.exits(status)
        return Outcome(process, json.loads(file.read_text()))

    return run


@pytest.fixture(scope="session")
def stand_ins(cc, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("runtimes")
    cc("-shared", "-fPIC", STAND_INS / "cuda.c", "-o", folder / "libcuda.so.1")
    shutil.copy(STAND_INS / "torch.py", folder)
    return folder


@pytest.fixture
def machine(stand_ins, tmp_path):
    """machine(build) gives the variables for a made-up host with its runtimes."""

    def make(build, buses=BUSES):
        tree = trees.Tree(tmp_path / "root")
        for n, bus in enumerate(buses):
            address, node, switch = f"0000:{bus}:00.0", n // 2, f"{bus[0]}0"
            if build == "cuda":
                tree.nvidia(address, node, switch, uuid=uuid_of(bus))
                tree.nic(f"mlx5_{n}", f"0000:{bus[0]}f:00.0", node, switch)
            else:
                (tree.amd if build == "hip" else tree.intel)(address, node)
        libraries = {"LD_LIBRARY_PATH": stand_ins} if build == "cuda" else {}
        runtimes = {"PYTHONPATH": stand_ins, "BUILD": build, "GPUS": " ".join(buses)}
        return {"RANKWIRE_SYSROOT": tree.root, **libraries, **runtimes}

    return make


@pytest.fixture(scope="session")
def nvml(cc, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("nvml")
    source = Path(trees.__file__).with_name("stand_ins") / "nvlink.c"
    cc("-shared", "-fPIC", source, "-o", folder / "libnvidia-ml.so.1")
    return folder
