"""The script, the Python and the PyTorch that the workers would get."""

import sys

import pytest

from .conftest import Report

NEEDS_TORCH = "import torch.distributed as dist\nopen('ran', 'w')\n"


@pytest.fixture
def check(doctor, gpus, trio):
    """The Python is the tests' own, which has no PyTorch."""
    (trio[0].folder / "train.py").write_text(NEEDS_TORCH)
    return lambda words, **env: doctor(gpus, words, **{"PYTHON_EXEC": sys.executable} | env)


def install(folder, version="2.9.0", cuda="12.8", code=""):
    """A PyTorch that is only as much as doctor looks at."""
    (folder / "torch").mkdir(parents=True)
    (folder / "torch/__init__.py").write_text(code)
    (folder / "torch/version.py").write_text(f"__version__ = '{version}'; cuda = {cuda!r}")
    (folder / "torch/distributed.py").write_text("def is_available(): return True")
    return folder


@pytest.mark.releases
def test_the_real_pytorch(check, trio, python):
    report = check("train.py --lr 3", PYTHON_EXEC=python)
    assert report.ids == []
    assert report["hosts"][0]["python"] == python
    assert report["hosts"][0]["pytorch"].startswith("2.")
    assert not (trio[0].folder / "ran").exists()


def test_the_script(check, trio, tmp_path):
    env = {"PYTHONPATH": install(tmp_path)}
    (trio[0].folder / "pack").mkdir()
    (trio[0].folder / "pack/__init__.py").write_text("raise SystemExit")
    (trio[0].folder / "pack/good.py").touch()
    (trio[0].folder / "pack/bad.py").write_text("\nprint 'hello'")
    for words in ("train.py", "-m train", "-m pack.good", "--no-python true"):
        assert check(words, **env).ids == []
    check("trian.py", **env).only("script-missing", "error", "did you mean train.py?")
    for words in ("-m nosuch", "-m pack.nosuch", "-m pack", "-m train.py", "--no-python nosuch"):
        check(words, **env).only("script-missing", "error", words.split()[1])
    for words in ("pack/bad.py", "-m pack.bad"):
        check(words, **env).only("script-syntax", "error", "line 2 of ", "bad.py")
    check("--local-ranks-filter 9 train.py", **env).only("option-ignored", "warning", "rank 9")


def test_the_python(check):
    for words in ("", "train.py"):
        check(words, PYTHON_EXEC="/nope").only("python-missing", "error", "/nope")
    check("train.py", PYTHON_EXEC="/bin/false").only("python-broken", "error", "/bin/false")
    assert check("--no-python true", PYTHON_EXEC="/nope").ids == []


def test_the_pytorch(check, tmp_path):
    check("train.py").only("pytorch-missing", "error", sys.executable)
    check("-m json.tool").only("pytorch-missing", "warning")
    for name, code, words in [
        ("raises", "raise OSError('no libcudnn')", "OSError: no libcudnn"),
        ("dies", "import os; os.write(2, b'bad opcode'); os._exit(1)", "bad opcode"),
    ]:
        report = check("train.py", PYTHONPATH=install(tmp_path / name, code=code))
        report.only("pytorch-broken", "error", words)
    slow = install(tmp_path / "slow", code="import time; time.sleep(600)")
    report = check("train.py", PYTHONPATH=slow, RANKWIRE_PROBE_TIMEOUT=2)
    assert {finding["id"] for finding in report["findings"]} == {"timed-out"}


def test_a_pytorch_for_other_devices(check, tmp_path):
    env = {"PYTHONPATH": install(tmp_path / "cpu", "2.9.0+cpu", cuda=None)}
    check("train.py", **env).only("pytorch-build", "error", "2.9.0+cpu", "NVIDIA")
    assert check("--accelerator cpu train.py", **env).ids == []


def test_hosts_with_different_pytorches(together, trio, tmp_path):
    old, new = (install(tmp_path / version, version) for version in ("2.8.0", "2.9.0"))
    envs = [{"PYTHON_EXEC": sys.executable, "PYTHONPATH": path} for path in (new, old, new)]
    report = Report(together(trio, "doctor --json", envs=envs))
    assert report.only("pytorch-differs", "warning", "2.8.0 on bravo")["hosts"] == ["bravo"]
