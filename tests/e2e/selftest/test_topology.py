"""selftest's comparison with the real lscpu, and with stand-ins for the vendors' tools."""

import json
import re

import pytest

ONLY = "--only=topology"

MATRIX = """\
\tGPU0\tGPU1\tGPU2\tNIC0\tNIC1\tNIC2\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID
GPU0\t X \tNV4\tSYS\tPIX\tNODE\tSYS\t0-7,16-23\t0\t\tN/A
GPU1\tNV4\t X \tSYS\tNODE\tPIX\tSYS\t0-7,16-23\t0\t\tN/A
GPU2\tSYS\tSYS\t X \tSYS\tSYS\tPXB\t8-15,24-31\t1\t\tN/A
NIC0\tPIX\tNODE\tSYS\t X \tNODE\tSYS
NIC1\tNODE\tPIX\tSYS\tNODE\t X \tSYS
NIC2\tSYS\tSYS\tPXB\tSYS\tSYS\t X

NIC Legend:

  NIC0: mlx5_0
  NIC1: mlx5_1
  NIC2: mlx5_2
"""


@pytest.fixture
def tool(host):
    """Gives the PATH on which the named tool prints that text."""

    def install(name, text, status=0):
        (host.folder / "printed").write_text(text)
        (host.folder / name).write_text(f"#!/bin/sh\ncat {host.folder}/printed; exit {status}\n")
        (host.folder / name).chmod(0o755)
        return f"{host.folder}:{host.env['PATH']}"

    return install


@pytest.fixture
def nvidia(machine, nvml):
    variables = machine("cuda")
    libraries = f"{nvml}:{variables['LD_LIBRARY_PATH']}"
    return variables | {"LD_LIBRARY_PATH": libraries, "GPUS": "14:35 35:14 9a"}


def test_the_same_machine(selftest, nvidia, tool):
    outcome = selftest(0, ONLY, **nvidia, PATH=tool("nvidia-smi", MATRIX))
    same = "3 devices, with the same NUMA nodes, CPUs, links and nearest NICs"
    outcome.has("topology", "nvidia-smi topo -m", "passed", same)
    assert "NIC Legend" in outcome.checks["topology", "nvidia-smi topo -m"]["output"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"24-31\t1": "24-31\t0"}, "0000:9a:00.0 is on NUMA node 1, not 0"),
        ({"8-15,24-31": "8-11,24-27"}, "0000:9a:00.0 is near CPUs 8-15,24-31, not 8-11,24-27"),
        (
            {"NV4\tSYS\tPIX": "NV4\tNV4\tPIX", "GPU2\tSYS\tSYS": "GPU2\tNV4\tSYS"},
            "0000:14:00.0 and 0000:9a:00.0 are not linked, and 1 more",
        ),
        ({"NIC0: mlx5_0": "NIC0: mlx5_1", "NIC1: mlx5_1": "NIC1: mlx5_0"}, "mlx5_0, not mlx5_1"),
        ({"NV4": "NODE"}, "0000:14:00.0 and 0000:35:00.0 are linked"),
        ({"GPU": "XYZ"}, "cannot read what the tool prints"),
    ],
)
def test_a_tool_that_shows_another(selftest, nvidia, tool, changes, words):
    text = MATRIX
    for old, new in changes.items():
        text = text.replace(old, new)
    outcome = selftest(1, ONLY, **nvidia, PATH=tool("nvidia-smi", text))
    outcome.has("topology", "nvidia-smi topo -m", "failed", words)


@pytest.mark.parametrize("status", [0, 255])
def test_a_tool_that_fails_leaves_it_unchecked(selftest, nvidia, tool, status):
    path = tool("nvidia-smi", "Failed to run topology matrix\n", status)
    outcome = selftest(125, ONLY, **nvidia, PATH=path)
    assert "Failed to run" in outcome.checks["topology", "nvidia-smi topo -m"]["output"]
    assert outcome.subjects("unchecked") == ["lscpu", "nvidia-smi topo -m"]


def test_fast_and_slow_cores_that_lscpu_numbers_apart(selftest, rankwire, host, tool):
    cores = json.loads(host.start(rankwire, "topo", "--json").exits(0).stdout)["cores"]
    numbered = ((n, re.findall(r"\d+", core["cpus"])) for n, core in enumerate(cores))
    rows = (f"{cpu},{n // 2},,,{2800 + n % 2}\n" for n, cpus in numbered for cpu in cpus)
    outcome = selftest(0, ONLY, PATH=tool("lscpu", "".join(rows)))
    outcome.has("topology", "lscpu", "passed", f"{len(cores)} core")


def test_the_real_lscpu_and_one_that_differs(selftest, rankwire, host, tool):
    outcome = selftest(0, ONLY).has("topology", "lscpu", "passed", "the same CPUs in ")
    again = host.start(rankwire, "topo", "--json", "--topology=report.json").exits(0)
    assert json.loads(again.stdout) == outcome.report["topology"]

    cpus = range(int(outcome.report["topology"]["cpus"].replace("-", ",").split(",")[-1]) + 1)
    if len(cpus) > len(outcome.report["topology"]["sockets"]):
        path = tool("lscpu", "".join(f"{cpu},,{cpu},,\n" for cpu in cpus))
        selftest(1, ONLY, PATH=path).has("topology", "lscpu", "failed", "sockets have other CPUs")
