import json
import re
import subprocess
from pathlib import Path

from lab import eventually

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples/python"
INSIDE = Path(__file__).with_name("inside")  # what runs in the installed environment


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800, **options)
    assert done.returncode == 0, f"{command}:\n{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
    return done.stdout


def need_python(name):
    return output(ROOT / "scripts/need-python", name).strip()


def ended(process):
    """A framework's imports alone take minutes on a busy machine."""
    eventually(lambda: not process.running, lambda: f"its exit:\n{process.describe()}", 600)
    return process


def records(*processes):
    """Every JSON object that they printed on a line, behind a launcher's prefix or not."""
    text = "".join(ended(process).exits(0).stdout for process in processes)
    return [json.loads(found) for found in re.findall(r'\{".*\}', text)]


def assert_trained(process, ranks):
    """For the examples: the loss fell, and every rank has the same weights."""
    text = ended(process).exits(0).stdout
    losses = [float(loss) for loss in re.findall(r"step +\d+ +loss +([\d.]+)", text)]
    sums = dict(re.findall(r"rank (\d+) on cpu: weights sum to ([\d.]+)", text))
    assert losses[-1] < losses[0] / 100
    assert sorted(map(int, sums)) == list(range(ranks))
    assert len(set(sums.values())) == 1


def assert_joined(launcher, *processes):
    """For inside/join.py, with a rank on each of two hosts."""
    assert sorted(records(*processes), key=lambda rank: rank["rank"]) == [
        {"rank": 0, "launcher": launcher, "interface": "ens3", "sums": [3, 3]},
        {"rank": 1, "launcher": launcher, "interface": "ens5", "sums": [3, 3]},
    ]
    assert processes[0].stderr.count("(alpha ens3, bravo ens5), proven in") == 1


def assert_licences_are_carried(prefix, libraries):
    """`libraries` are named as for the linker's -l."""
    folder = prefix / "share/doc/rankwire/third-party"
    listed = re.findall(r"^  (\S+) \d", (folder / "NOTICE").read_text(), re.MULTILINE)
    assert {name.removeprefix("lib") for name in listed} == libraries
    assert {file.stem for file in folder.glob("*.txt")} == set(listed)
    assert all("Copyright" in file.read_text() for file in folder.glob("*.txt"))
