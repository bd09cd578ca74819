"""`make test` names the command under test in RANKWIRE, and a Python with PyTorch in PYTHON."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from lab import Lab


@pytest.fixture(scope="session")
def rankwire():
    return os.environ.get("RANKWIRE", str(Path(__file__).parents[2] / "build/rankwire"))


@pytest.fixture(scope="session")
def python():
    return os.environ["PYTHON"]


@pytest.fixture(scope="session")
def torch_release(python):
    """Such as (2, 13)."""
    ask = "from importlib.metadata import version; print(version('torch'))"
    return tuple(map(int, subprocess.check_output([python, "-c", ask]).split(b".")[:2]))


@pytest.fixture(scope="session")
def package(rankwire, tmp_path_factory):
    """The variables with which any Python imports rankwire from this build, with no wheel made."""
    folder = tmp_path_factory.mktemp("package") / "rankwire"
    shutil.copytree(Path(__file__).parents[2] / "python/rankwire", folder)
    (folder / "librankwire.so.0").symlink_to(Path(rankwire).with_name("lib") / "librankwire.so.0")
    (folder / "rankwire-watcher").symlink_to(rankwire)
    return {"PYTHONPATH": str(folder.parent)}


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture
def host(lab):
    """A host with nothing but loopback, so that its ports and processes are the test's alone."""
    return lab.host("solo")
