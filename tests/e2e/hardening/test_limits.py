"""Each limit of docs/limits.md: what is within it is read, and what is past it is refused in words.

The command runs under caps on its memory and processor time, which kill it if it swells or labours.
"""

import json
import os
import resource
import subprocess
from pathlib import Path

import pytest
from lab import PATH, Lab

pytestmark = pytest.mark.capped

MIB = 1 << 20
USAGE, REFUSED = 2, 125
REMEDY = "Give the description of one host"


@pytest.fixture(scope="module")
def cut_off(tmp_path_factory):
    """The words that enter a host with no network, in case a list of hosts gets through."""
    with Lab(tmp_path_factory.mktemp("limits")) as lab:
        yield lab.host("solo").enter("--net", "--mount")


@pytest.fixture(scope="module")
def capped(rankwire, cut_off):
    # ASan reserves terabytes of addresses, so there the cap is its own, on what is resident.
    sanitized = b"__asan_init" in Path(rankwire).read_bytes()
    memory, seconds = (512, 20) if sanitized else (256, 4)

    def set_caps():
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        if not sanitized:
            resource.setrlimit(resource.RLIMIT_AS, (memory * MIB, memory * MIB))

    def run(*words, stdin=subprocess.DEVNULL, **variables):
        env = {"PATH": PATH} | {name: str(value) for name, value in variables.items()}
        env["ASAN_OPTIONS"] = f"hard_rss_limit_mb={memory}:quarantine_size_mb=16"
        env["UBSAN_OPTIONS"] = os.environ.get("UBSAN_OPTIONS", "")
        command = [*cut_off, rankwire, *map(str, words)]
        return subprocess.run(
            command, env=env, stdin=stdin, capture_output=True, text=True, preexec_fn=set_caps
        )

    return run


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "input").write_text(text)
        return tmp_path / "input"

    yield save
    (tmp_path / "input").unlink(missing_ok=True)


def refuses(done, status, *words):
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    for word in words:
        assert word in done.stderr


def printed(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def ours(**fields):
    return json.dumps({"schema": 1, "devices": [], **fields}, separators=(",", ":"))


def nccl(inside):
    return f"<system><cpu><pci busid='0:1:0.0'><gpu/></pci>{inside}</cpu></system>"


def matrix(gpus, cpus="0-3"):
    rows = (" ".join("X" if a == b else "SYS" for b in range(gpus)) for a in range(gpus))
    header = " ".join(f"GPU{n}" for n in range(gpus))
    return f"{header} CPU Affinity\n" + "".join(f"GPU{n} {r} {cpus}\n" for n, r in enumerate(rows))


def chain(length):
    return [{"parent": n - 1} if n else {} for n in range(length)]


def attributes(count):
    return nccl("<a " + " ".join(f"a{n}=''" for n in range(count)) + "/>")


# The limit, a file of any such size, and what the refusal calls it.
SIZES = {
    "bytes": (16 * MIB, lambda n: ours().ljust(n), "16 MiB"),
    "xml-elements": (500_000, lambda n: nccl("<a/>" * (n - 4)), "500000 elements"),
    "xml-depth": (64, lambda n: nccl("<a>" * (n - 2) + "</a>" * (n - 2)), "64 deep"),
    "xml-attributes": (4096, attributes, "4096 attributes"),
    "json-values": (500_000, lambda n: ours(x=[0] * (n - 4)), "500000 values"),
    "json-depth": (64, lambda n: ours(x=json.loads("[" * (n - 1) + "]" * (n - 1))), "64 deep"),
    "devices": (512, lambda n: ours(devices=[{"vendor": "amd"}] * n), "512 accelerators"),
    "matrix-columns": (512, matrix, "512 accelerators"),
    "nics": (256, lambda n: ours(nics=[{"name": "a"}] * n), "256 fabric NICs"),
    "cores": (4096, lambda n: ours(cores=[{"cpus": "0"}] * n), "4096 cores"),
    "bridges": (4096, lambda n: ours(bridges=[{}] * n), "4096 PCI bridges"),
    "bridge-depth": (64, lambda n: ours(bridges=chain(n)), "64 deep"),
}


@pytest.mark.parametrize("name", SIZES)
def test_a_topology_at_a_limit_and_just_past_it(capped, saved, name):
    limit, make, words = SIZES[name]
    assert printed(capped("topo", "--json", "--topology", saved(make(limit))))["schema"] == 1
    refuses(capped("topo", "--topology", saved(make(limit + 1))), REFUSED, words, REMEDY)


def entity_bomb():
    entities = "".join(f"<!ENTITY e{n + 1} '{f'&e{n};' * 10}'>" for n in range(12))
    return f"<!DOCTYPE system [<!ENTITY e0 'x'>{entities}]><system a='&e12;'/>"


BOMBS = {
    "entities": (entity_bomb, "DOCTYPE has declarations"),
    "xml-depth": (lambda: "<system>" + "<a>" * 5 * MIB, "64 deep"),
    "xml-attributes": (lambda: attributes(MIB), "4096 attributes"),
    "json-depth": (lambda: '{"a":' + "[" * 15 * MIB, "64 deep"),
    "json-objects": (lambda: '{"a":[' + "{}," * 5 * MIB + "{}]}", "500000 values"),
    "long-runs-of-cpus": (lambda: ours(cpus="0-4095," * MIB + "4096"), "below 4096"),
    "cpu-in-a-matrix": (lambda: matrix(1, "0-4096"), "below 4096"),
    "cpu-in-a-mask": (lambda: nccl(f"</cpu><cpu affinity='1{',0' * 128}'>"), "at most 4096 CPUs"),
    "numa-node": (lambda: ours(numa_nodes=[{"id": 1024}]), "at most 1023"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_topology_that_would_be_costly_to_read(capped, saved, name):
    make, words = BOMBS[name]
    refuses(capped("plan", "--topology", saved(make())), REFUSED, words)


def test_the_largest_machine_is_planned_and_its_json_read_back(capped, saved):
    site = [{"numa": n % 2, "pci": f"{n:04x}:00:00.0"} for n in range(768)]
    largest = ours(
        cores=[{"cpus": str(n)} for n in range(4096)],
        numa_nodes=[{"id": 0, "cpus": "0-2047"}, {"id": 1, "cpus": "2048-4095"}],
        devices=[{"vendor": "nvidia", **site[n]} for n in range(512)],
        nics=[{"name": f"mlx5_{n}", **site[512 + n]} for n in range(256)],
    )
    described = printed(capped("topo", "--json", "--topology", saved(largest)))
    ranks = printed(capped("plan", "--json", "--topology", saved(json.dumps(described))))["ranks"]
    assert len({rank["cpus"] for rank in ranks}) == 512


def test_endless_input(capped, saved):
    refuses(capped("topo", "--topology", "/dev/zero"), REFUSED, "16 MiB", REMEDY)
    with open("/dev/zero") as zeros:
        done = capped("topo", "--topology", "-", stdin=zeros)
    refuses(done, REFUSED, "standard input", "16 MiB")
    done = capped("plan", "--json", "--topology", saved(nccl("")), NCCL_TOPO_FILE="/dev/zero")
    assert any("16 MiB" in warning for warning in printed(done)["warnings"])
    refuses(capped("run", "--hostfile", "/dev/zero", "x"), USAGE, "16 MiB", "each host once")
    refuses(capped("plan", NCCL_CONF_FILE="/dev/zero"), USAGE, "/dev/zero", "1 MiB", "Shorten")


def test_an_nccl_conf_is_read_to_its_end_or_refused(capped, saved, tmp_path):
    machine = tmp_path / "machine.json"
    machine.write_text(
        ours(devices=[{"vendor": "nvidia"}], nics=[{"name": n, "named": True} for n in "ab"])
    )
    last = "\nNCCL_IB_HCA=b"

    def plan(text):
        return capped("plan", "--json", "--topology", machine, NCCL_CONF_FILE=saved(text + last))

    settings = [f"NCCL_{n}=1" for n in range(4096)]
    for text in ("#" * (MIB - len(last)), "\n".join(settings[1:])):
        assert printed(plan(text))["ranks"][0]["nics"] == ["b"]
    refuses(plan("#" * (MIB - len(last) + 1)), USAGE, "1 MiB")
    refuses(plan("\n".join(settings)), USAGE, "4096 settings")


# A list that is read in full would start ssh, so each of these ends in a fault.
@pytest.mark.parametrize(
    ("hosts", "words"),
    [
        ("n[1-4096],-last", "'-last' is not a host's name"),
        ("n[1-4097]", "4096 hosts.\n  Have a scheduler"),
        ("x" * 240 + "[1-1048576]", "4096 hosts"),
        ("n[1-4096]," * 255 + "-last", "'-last' is not a host's name"),
        ("n[1-1048577]", "1048576 hosts; look for a mistyped range"),
        ("n" + "[0-99]" * 100, "1048576 hosts"),
        ("x" * 256, "longer than a host's name can be (255)"),
        ("n:4096,n", "4096 slots; name it once"),
    ],
    ids=lambda value: value[:20],
)
def test_host_lists(capped, hosts, words):
    refuses(capped("run", "--hosts", hosts, "x"), USAGE, words)


def test_host_files(capped, saved):
    every_slot = "".join(f"node{n}.cluster.example\n" for n in range(4096)) * 64
    done = capped("run", "--hostfile", saved(every_slot + "extra\n"), "x")
    refuses(done, USAGE, f"line {4096 * 64 + 1}:", "4096 hosts")
    refuses(capped("run", "--hostfile", saved("x" * 256), "x"), USAGE, "too long")


def test_ranks_and_hosts(capped):
    assert len(printed(capped("plan", "--json", "--nproc-per-node", 4096))["ranks"]) == 4096
    refuses(capped("plan", "--nproc-per-node", 4097), USAGE, "from 1 to 4096")
    refuses(capped("run", "--nproc-per-node", 4097, "x"), USAGE, "from 1 to 4096")
    refuses(capped("plan", "--nproc-per-node", 4096, "--nnodes", 4097), REFUSED, "16777216 ranks")
    refuses(capped("run", "--nnodes", 1048577, "x"), USAGE, "1048576")
    done = capped("whoami", RANK=0, LOCAL_RANK=0, WORLD_SIZE=16777217)
    refuses(done, REFUSED, "WORLD_SIZE", "16777216")
