"""--topology, in each format."""

import re

import pytest

MATRIX = """\tGPU0\tGPU1\tNIC0\tNIC1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID
GPU0\t X \tNV18\tSYS\tPXB\t0-3,8-11\t0\t\tN/A
GPU1\tNV18\t X \tNODE\tSYS\t4-7,12-15\t1,3-5\t\t2
NIC0\tSYS\tNODE\t X \tSYS
NIC1\tPXB\tSYS\tSYS\t X

Legend:

  X    = Self

NIC Legend:

  NIC0: mlx5_7
  NIC1: mlx5_bond_0
"""

PASTES = {
    "plain": MATRIX,
    "ansi": MATRIX.replace("\tGPU0", "\t\033[4mGPU0").replace(" ID", " ID\033[0m"),
    "escape lost": MATRIX.replace("\tGPU0", "\t[4mGPU0").replace(" ID", " ID[0m"),
    "spaces": MATRIX.expandtabs(),
    "no-break spaces": MATRIX.replace("\t", "\u00a0"),
    "no-break headings": MATRIX.replace(" ", "\u00a0"),
    "glued": MATRIX.replace("NV18\tSYS\tPXB", "NV18SYSPXB").replace("NIC0\tNIC1", "NIC0NIC1"),
    "crlf and bom": "\ufeff" + MATRIX.replace("\n", "\r\n"),
    "cr": MATRIX.replace("\n", "\r"),
    "utf-16": MATRIX.encode("utf-16"),
    "prose": f"GPU0 and GPU1 are slow:\n```\n$ nvidia-smi topo -m\n{MATRIX}```\nIs NIC0: bad here?",
    "collect_env": f"GPU 0: NVIDIA H100\nGPU Topology: {MATRIX}",
    "quoted": re.sub(r"(?m)^", "> ", MATRIX),
    "double spaced": MATRIX.replace("\n", "\n\n"),
    "markdown": MATRIX.replace("\t", " | ").replace(" ID\n", " ID\n|---|:-:|\n"),
    "old header": MATRIX.replace("NIC0", "mlx5_7").replace("NIC1", "mlx5_bond_0"),
}


def summary(host, text, **variables):
    ranks = host.json("plan --topology -", stdin=text, **variables)["ranks"]
    return [(rank["numa"], rank["cpus"], rank["nics"], rank["nic_distance"]) for rank in ranks]


@pytest.mark.parametrize("paste", PASTES)
def test_a_pasted_matrix(bare, paste):
    assert summary(bare, PASTES[paste]) == [
        (0, "0-3,8-11", ["mlx5_bond_0"], "PXB"),
        (1, "4-7,12-15", ["mlx5_7"], "NODE"),
    ]


def test_a_matrix_with_blanks_and_no_legend(bare):
    text = MATRIX.split("Legend")[0].replace("0-3,8-11\t0", "\t").replace("4-7,12-15\t1,3-5", "\t")
    assert summary(bare, text) == [(None, None, ["NIC1"], "PXB"), (None, None, ["NIC0"], "NODE")]
    assert "UCX_NET_DEVICES" not in bare.column("env", "--topology -", stdin=text)[0]


def hwloc(version, verbs_type, gpus):
    nic = f"""<object type="PCIDev" pci_busid="0000:30:00.0" pci_type="0207 [15b3:1021] [0:0] 00">
      <object type="OSDev" name="mlx5_0" osdev_type="{verbs_type}">
        <info name="Port1State" value="1"/><info name="Port2State" value="4"/></object></object>"""
    functions = "".join(
        f'<object type="PCIDev" pci_busid="0000:{bus}:00.0" pci_type="{ids} [0:0] 00">'
        + "".join(f'<object type="OSDev" name="{name}"/>' for name in names.split())
        + "</object>"
        for bus, ids, names in gpus
    )
    return f"""<?xml version="1.0"?><!DOCTYPE topology SYSTEM "hwloc.dtd"><topology {version}>
      <object type="Machine" cpuset="0x1,,0x0000000f" allowed_cpuset="0x1,,0x0000000e">
        <object type="NUMANode" os_index="3" cpuset="0x1,,0x0000000f"/>
        <object type="Bridge" bridge_type="0-1">{nic}{functions}</object></object></topology>"""


H100, MI300, MAX = "0302 [10de:2330]", "1200 [1002:74a1]", "0380 [8086:0bd5]"


@pytest.mark.parametrize(
    ("version", "verbs"), [("", 3), ('version="2.0"', 3), ('version="3.0"', 48)]
)
def test_each_version_of_hwloc(bare, version, verbs):
    others = [
        ("02", "0300 [1a03:2000]", "card0"),
        ("03", "0680 [10de:22a3]", ""),
        ("04", "0300 [1002:515e]", ""),
    ]
    xml = hwloc(version, verbs, [("10", H100, ""), *others])
    assert summary(bare, xml) == [(3, "1-3,64", ["mlx5_0"], "PHB")]
    [nic] = bare.json("topo --topology -", stdin=xml)["nics"]
    assert (nic["port"], nic["live_ports"]) == (2, 0b100)


@pytest.mark.parametrize(
    ("gpus", "env", "order"),
    [
        ([("20", H100, ""), ("10", H100, "")], {}, "10 20"),
        ([("10", H100, "cuda1 nvml0"), ("20", H100, "cuda0 nvml1")], {}, "20 10"),
        (
            [("10", H100, "cuda1"), ("20", H100, "cuda0")],
            {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
            "10 20",
        ),
        ([("10", MI300, "rsmi2"), ("20", MI300, "rsmi0 card1 rsmi1")], {}, "20 20 10"),
        ([("10", MAX, "")], {}, "10/0 10/1"),
        ([("10", MAX, "ze0 ze1 ze2")], {}, "10/0 10/1 10/2"),
    ],
)
def test_the_order_of_hwlocs_gpus(bare, gpus, env, order):
    assert bare.buses("--topology -", stdin=hwloc("", 3, gpus), **env) == order


def test_hwlocs_gpu_on_no_pci_bus(bare):
    gpu = '<object type="OSDev" name="cuda0"><info name="GPUModel" value="Orin"/></object>'
    xml = f'<topology version="2.0"><object type="Machine" cpuset="0x3f">{gpu}</object></topology>'
    [rank] = bare.json("plan --topology -", stdin=xml)["ranks"]
    assert (rank["device"], rank["pci"], rank["cpus"]) == ("cuda:0", None, "0-5")


NCCL = """<!-- a dump --><system version="1"><cpu numaid="2" affinity="00000001,80000000">
  <pci busid="0000:10:00.0" class="0x060400">
    <pci busid="0000:11:00.0" class="0x030200" vendor="0x10de"><gpu dev="3"/></pci>
    <pci busid="0000:12:00.0" class="0x020000"><nic>
      <net name="mlx5_0" port="1" speed="100000"/><net name="mlx5_1" port="1" speed="400000"/>
    </nic></pci></pci>
  <pci busid="0000:20:00.0" class="0x030200" vendor="0x10de"><gpu dev="1"/></pci>
  <nic><net name="cali0" port="0" speed="800000" gdr="0"/></nic></cpu></system>"""


def test_nccl(bare):
    assert summary(bare, NCCL) == [(2, "31", ["mlx5_1"], "NODE"), (2, "32", ["mlx5_1"], "PIX")]
    assert bare.buses("--topology -", stdin=NCCL, CUDA_VISIBLE_DEVICES="3,1") == "11 20"
    rccl = NCCL.replace('class="0x030200" vendor="0x10de"><gpu', '><gpu gcn="gfx942"')
    assert bare.column("vendor", "--topology -", stdin=rccl) == ["amd", "amd"]


def nics_of(host, text):
    nics = host.json("topo --topology -", stdin=text)["nics"]
    return [(nic["name"], nic["pci"], nic["speed_mbps"]) for nic in nics]


def with_nets(*nets):
    """NCCL's dump of one GPU, and a card for each <net> on the buses from 30 on."""
    cards = "".join(
        f'<pci busid="0000:{30 + i}:00.0" class="0x020700"><nic><net {net}/></nic></pci>'
        for i, net in enumerate(nets)
    )
    gpu = '<pci busid="0000:20:00.0"><gpu dev="0"/></pci>'
    return f'<system version="1"><cpu numaid="0" affinity="f">{gpu}{cards}</cpu></system>'


def test_a_fused_nic_stands_for_its_members(bare):
    fused = 'name="ib_a+ib_b+ib_c" port="1" speed="300000"'
    single = 'name="ib_b" port="1" speed="50000"'
    at = [f"0000:{bus}:00.0" for bus in (30, 31)]
    assert nics_of(bare, with_nets(fused)) == [(f"ib_{x}", at[0], 100000) for x in "abc"]
    assert nics_of(bare, with_nets(fused, single))[2:] == [("ib_b", at[1], 50000)]
    assert nics_of(bare, with_nets(single, fused))[0] == ("ib_b", at[0], 50000)
    both_ports = with_nets('name="ib_a+ib_a" port="1" speed="2000"', 'name="ib_b_dma" port="1"')
    assert nics_of(bare, both_ports) == [("ib_a", at[0], 1000), ("ib_b", at[1], None)]


def test_the_port_in_nccls_dump_is_not_the_verbs_port(bare):
    dump = with_nets('name="mlx5_1" port="2"')
    report = bare.text("topo --json --topology -", stdin=dump)
    from_an_earlier_release = report.replace('"port": null', '"port": 2')
    assert from_an_earlier_release != report
    assert bare.text("topo --json --topology -", stdin=from_an_earlier_release) == report


@pytest.mark.parametrize(
    ("name", "fabric"), [("iwp59s0f0", "iwarp"), ("rdmap16s27", "efa"), ("rocep1s0", "verbs")]
)
def test_a_name_can_tell_the_fabric(bare, name, fabric):
    for text in (MATRIX.replace("mlx5_7", name), NCCL.replace("mlx5_0", name)):
        nics = bare.json("topo --topology -", stdin=text)["nics"]
        assert {nic["name"]: nic["fabric"] for nic in nics}[name] == fabric


def test_a_dump_of_several_hosts_gives_the_first(bare):
    cpus = "".join(
        f'<cpu host_hash="{host}" numaid="{node}" affinity="{3 << 2 * node:x}">'
        f'<pci busid="000{node}:01:00.0"><gpu dev="{node}"/></pci>'
        f'<nic><net name="ib{node}_{host}" port="1"/></nic></cpu>'
        for node in (0, 1)
        for host in ("0xfedcba9876543210", "0xb", "0xc")
    )
    dump = f'<system version="1">{cpus}</system>'
    assert [row[:3] for row in summary(bare, dump)] == [
        (0, "0-1", ["ib0_0xfedcba9876543210"]),
        (1, "2-3", ["ib1_0xfedcba9876543210"]),
    ]
    assert "host_hash 0xfedcba9876543210" in bare.warnings("--topology -", stdin=dump)


def test_hwlocs_socket_numbers_are_kept(bare):
    xml = hwloc("", 3, []).replace('"NUMANode" os_index="3"', '"Package" os_index="8442"')
    assert "Socket 8442" in bare.text("topo --topology -", stdin=xml)


@pytest.mark.parametrize("source", ["nvidia", "amd", "intel", MATRIX, NCCL], ids=range(5))
def test_a_report_stands_in_for_its_machine(hosts, bare, source):
    host, given = hosts.get(source, bare), {"RANKWIRE_TOPOLOGY": "-", "stdin": source}
    given = {} if source in hosts else given
    report = host.text("topo --json", **given)
    for words in ("topo --json", "topo --svg", "plan --json --mask"):
        assert bare.text(f"{words} --topology -", stdin=report) == host.text(words, **given)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("hello", "nvidia-smi topo -m"),
        (b"\x1f\x8b\x08\x00", "not text"),
        (MATRIX[: MATRIX.index("GPU1\tNV")], "row of GPU1 is missing"),
        (MATRIX.replace("\tNODE\tSYS", "\tNODE"), "line 3: the row of GPU1 has 3 cells"),
        (MATRIX.replace("\tNODE\tSYS", "\tNODE\tSYS\tSYS"), "more cells"),
        (MATRIX.replace("0-3", "3-0"), "list of CPUs"),
        (MATRIX[: MATRIX.index(",12-15")], "cut short"),
        (NCCL[:200], "cut short"),
        (NCCL.replace("</nic></pci>", "</pci>"), "line 6: malformed XML"),
        (hwloc('version="4.0"', 3, []), 'version="4.0"'),
        (hwloc("", 3, [("zz", H100, "")]), "must be a PCI address"),
        ('<?xml version="1.0"?><html/>', "<html>"),
        ('{"schema": 2, "devices": []}', "upgrade rankwire"),
        ('{"schema": "1", "devices": []}', '"schema" must be a whole number'),
        ('{"schema": 1, "ranks": []}', "not from 'rankwire topo --json'"),
        ('{"schema": 1, "devices": [{"vendor": "amd", "bridge": 0}]}', "devices[0]: it is below"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_bad_file_gets_its_cause_named(bare, text, cause):
    assert cause in bare.refusal("plan --topology -", stdin=text)


def test_a_document_in_a_fence(bare):
    for document in (NCCL, bare.text("topo --json --topology -", stdin=NCCL)):
        report = f"My config:\n```json\n{{}}\n```\nMy machine:\n```text\n{document}\n```\nThanks"
        assert summary(bare, report) == summary(bare, NCCL)


def test_a_missing_file(bare):
    assert "in /no/such: No such file" in bare.refusal("topo --topology /no/such")
