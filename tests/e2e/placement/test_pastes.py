"""--topology with what people paste: vendors' tables, and descriptions amid other text."""

import json
import re

import pytest

from .test_files import H100, MATRIX, NCCL, hwloc, summary

P2P = """ \tGPU0\tGPU1\t
 GPU0\tX\tCNS\t
 GPU1\tCNS\tX\t

Legend:

  X    = Self
  CNS  = Chipset not supported
"""


def rocm_table(title, diagonal, cell, gpus=3):
    rows = [["", *(f"GPU{gpu}" for gpu in range(gpus))]] + [
        [f"GPU{row}", *(diagonal if row == gpu else cell for gpu in range(gpus))]
        for row in range(gpus)
    ]
    lines = ("".join(f"{word:13}" for word in row) for row in rows)
    return f"===== {title} between two GPUs =====\n" + "\n".join(lines) + "\n\n"


def rocm_nodes(*nodes):
    return "===== Numa Nodes =====\n" + "".join(
        f"GPU[{gpu}]\t\t: (Topology) Numa {fact}: {node}\n"
        for gpu, node in enumerate(nodes)
        for fact in ("Node", "Affinity")
    )


LINKS = rocm_table("Link Type", "0", "XGMI")
ROCM = (
    "===== ROCm System Management Interface =====\n"
    + rocm_table("Weight", "0", "15")
    + rocm_table("Hops", "0", "1")
    + LINKS
    + rocm_nodes(3, 1, 1)
    + "===== End of ROCm SMI Log =====\n"
)


def amd_smi(*addresses):
    def table(title, diagonal, cell):
        rows = (
            " ".join([row, *(diagonal if row == column else cell for column in addresses)])
            for row in addresses
        )
        return f"{title} TABLE:\n{' ' * 13}{' '.join(addresses)}\n" + "\n".join(rows) + "\n"

    return table("ACCESS", "ENABLED", "ENABLED") + table("LINK TYPE", "SELF", "XGMI")


@pytest.fixture(params=["json", "hwloc", "nccl", "nvidia-smi", "rocm-smi", "amd-smi"])
def description(request, bare):
    if request.param == "json":
        return json.dumps(bare.json("topo --topology -", stdin=NCCL), indent=2, sort_keys=True)
    return {
        "hwloc": hwloc('version="2.0"', 3, [("10", H100, "")]),
        "nccl": NCCL,
        "nvidia-smi": MATRIX,
        "rocm-smi": ROCM,
        "amd-smi": amd_smi("0000:c1:00.0", "0000:0c:00.0"),
    }[request.param]


SURROUNDINGS = [
    ("\033[01;32mme@host\033[00m:~$ cat file\n", "\nme@host:~$ \n"),
    ("me@host:~$ cat file\n", "me@host:~$ exit\n"),
    ("<!-- Describe it -->\n<details>\n\n```text\n", "\n```\n</details>\n"),
    ("Is <system> or <topology> wrong? GPU0 & GPU1 {\n~~~\n", "\n~~~\n}\nSee </system>."),
    ('{"schema": 1, "ranks": []}\n{"lr": 0.1, "on": True}\n', '\n{"loss": 2.5}\n'),
    ("=" * 5000 + "\n", "\n" + "=" * 5000),
    (P2P, "\n" + P2P),
    ("\tGPU0\nGPU0\tX\n\n", "\n\tNVMe0\nGPU0\tPHB\n"),
    ("| GPU  Name | Bus-Id |\n|   0  H100 | 00000000:18:00.0 |\n", "\nGPU 0: H100 (UUID: GPU-a)\n"),
]


def test_text_around_a_description_is_skipped(bare, description):
    plain = bare.text("topo --json --topology -", stdin=description)
    pastes = [before + description + after for before, after in SURROUNDINGS]
    pastes.append("You wrote:\n" + re.sub(r"(?m)^", "> ", description))
    for label in "[1,0]<stdout>:", "GPU-node1: ", " 3: ", "[default0]:":
        pastes.append(re.sub(r"(?m)^", label, description))
    pastes.append(b"caf\xe9\r\n" + description.replace("\n", "\r\n").encode() + b"\r\ncaf\xe9")
    for paste in pastes:
        assert bare.text("topo --json --topology -", stdin=paste) == plain, paste


def test_an_error_gives_the_line_in_the_file(bare):
    above = "$ cat file\n\n\n"
    for damaged, cause in (
        (NCCL.replace("</nic></pci>", "</pci>"), "line 9: malformed XML"),
        (NCCL.removesuffix("</system>") + "\n$ ", "cut short"),
        ('{"schema": 1,\n"devices": [,]}', "line 5: malformed"),
        (MATRIX.replace("\tNODE\tSYS", "\tNODE"), "line 6: the row of GPU1"),
        (LINKS.replace("0            XGMI", "0", 1), "line 6: the row does not have a cell"),
        (P2P, "line 5: this is the table of 'nvidia-smi topo -p2p'"),
    ):
        assert cause in bare.refusal("plan --topology -", stdin=above + damaged)


@pytest.mark.parametrize(
    ("first", "second", "read"),
    [
        (MATRIX.split("Legend")[0], MATRIX.replace("0-3", "0-2"), 0),
        (NCCL, NCCL.replace('numaid="2"', 'numaid="0"'), 0),
        (ROCM, rocm_nodes(0, 0, 0, 0), 0),
        (LINKS, rocm_table("Hops", "0", "1", gpus=4), 0),
        (amd_smi("0000:0c:00.0"), amd_smi("0000:0d:00.0"), 0),
        (MATRIX, NCCL, 1),
        (NCCL[:200], MATRIX, 1),
    ],
    ids=range(7),
)
def test_of_two_descriptions_one_is_read_and_the_other_named(bare, first, second, read):
    both = bare.json("topo --topology -", stdin=f"{first}\n{second}")
    [warning] = both["warnings"]
    assert "more than one description" in warning
    assert both | {"warnings": []} == bare.json("topo --topology -", stdin=(first, second)[read])


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        (ROCM, [3, 1, 1]),
        (ROCM.expandtabs().replace("[", " ").replace("]", ""), [3, 1, 1]),
        (ROCM.replace("Affinity: 3", "Affinity: -1"), [3, 1, 1]),
        (ROCM.replace("Affinity: 3", "Affinity: 4294967295"), [3, 1, 1]),
        (ROCM.replace("Affinity: 3", "Affinity: 8"), [8, 1, 1]),
        (rocm_nodes(0, 1), [0, 1]),
        (rocm_nodes(0, 1, 1) + "$ rocm-smi --showtopotype\n" + LINKS, [0, 1, 1]),
        (LINKS.split("\n", 1)[1], [None] * 3),
        (rocm_table("Weight", "0", "40", gpus=2), [None] * 2),
        (rocm_table("Link accessibility", "True", "True", gpus=1), [None]),
    ],
    ids=range(10),
)
def test_rocm_smi_and_its_sections(bare, text, nodes):
    plan = bare.json("plan --topology -", stdin=text)
    assert [(rank["device"], rank["vendor"], rank["numa"]) for rank in plan["ranks"]] == [
        (f"cuda:{gpu}", "amd", node) for gpu, node in enumerate(nodes)
    ]
    assert not plan["warnings"]


def test_rocm_smi_cut_short_and_masked(bare):
    assert "no NUMA node for GPUs 1-2" in bare.warnings("--topology -", stdin=LINKS + rocm_nodes(0))
    assert bare.column("numa", "--topology -", stdin=ROCM, ROCR_VISIBLE_DEVICES="2,0") == [1, 3]


def test_amd_smi_shows_partitions_as_functions(bare):
    text = amd_smi("0000:c1:00.0", "0000:c1:00.1", "0001:0c:00.0")
    ranks = bare.json("plan --topology -", stdin=text)["ranks"]
    assert [(rank["vendor"], rank["pci"], rank["partition"]) for rank in ranks] == [
        ("amd", "0000:c1:00.0", 0),
        ("amd", "0000:c1:00.0", 1),
        ("amd", "0001:0c:00.0", None),
    ]


def matrix(headings, *affinities):
    gpus = range(len(affinities))
    header = "".join(f"\tGPU{gpu}" for gpu in gpus) + f"\t{headings}\n"
    return header + "".join(
        f"GPU{row}" + "".join("\t X " if row == gpu else "\tSYS" for gpu in gpus) + f"\t{cells}\n"
        for row, cells in enumerate(affinities)
    )


OLD, NEW = "CPU Affinity\tNUMA Affinity", "CPU Affinity\tNUMA Affinity\tGPU NUMA ID"


@pytest.mark.parametrize(
    "text",
    [
        matrix(NEW, "0-7\t0\t\tN/A", "\t1\t\tN/A"),
        matrix(NEW, "0-7\t0\t\tN/A", "N/A\t1\t\tN/A"),
        matrix(NEW, "0-7\t0\t\t2", "\t1\t\t10"),
        matrix(NEW, "0-7\t0,2-9\t2", "\t1,10-17\t10"),
        matrix(OLD, "0-7\t0", "\t1"),
        re.sub(r"\t+", " ", matrix(NEW, "0-7\t0\t\tN/A", "\t1\t\tN/A")),
    ],
    ids=range(6),
)
def test_blank_cpus_beside_a_stated_node(bare, text):
    for form in (text, text.expandtabs(), text.replace("\t", " | ")):
        assert bare.column("numa", "--topology -", stdin=form) == [0, 1]
        assert "no CPUs near GPU 1" in bare.warnings("--topology -", stdin=form)


def test_a_list_of_nodes_beside_blank_cpus(bare):
    grace = matrix(NEW, "0-71\t0,2-9\t\t2", "\t1,10-17\t\t10")
    for text in re.sub("[ \t]+", " ", grace), matrix(NEW, "0-3\t0,2\t\tN/A", "\t1,3\t\tN/A"):
        assert bare.column("numa", "--topology -", stdin=text) == [0, 1]
        assert "no CPUs near GPU 1" in bare.warnings("--topology -", stdin=text)


def test_one_cpu_is_not_taken_for_a_node(bare):
    text = matrix(NEW, "5\t0\t\tN/A", "9\tN/A\t\tN/A")
    assert [row[:2] for row in summary(bare, text)] == [(0, "5"), (None, "9")]


def test_cpus_after_a_wide_gap_are_not_taken_for_nodes(bare):
    text = matrix(NEW, "\t4-7\t\t\tN/A")
    assert [row[:2] for row in summary(bare, text)] == [(None, "4-7")]


@pytest.mark.parametrize(
    ("headings", "cells", "shares"),
    [
        ("CPU Affinity", "0-3,8-11", ["0-1,8-9", "2-3,10-11"]),
        (NEW, "4-7,20-23\tN/A\t\tN/A", ["4-5,20-21", "6-7,22-23"]),
        (OLD, "0-1,8-9,32-33,40-41\t0", ["0-1,32-33", "8-9,40-41"]),
        ("CPU Affinity", "0-7", ["0-3", "4-7"]),
        ("CPU Affinity", "0-3,8-9", ["0-2", "3,8-9"]),
    ],
)
def test_a_cores_threads_stay_together(bare, headings, cells, shares):
    assert bare.column("cpus", "--topology -", stdin=matrix(headings, cells, cells)) == shares
