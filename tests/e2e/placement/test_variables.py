"""When a library is told what to do, and when it is left alone."""

import json

import pytest


@pytest.fixture
def host(hosts):
    return hosts["nvidia"]


def forced(env):
    """The NICs that UCX and NVSHMEM are kept to."""
    ucx = [device for device in env.get("UCX_NET_DEVICES", "").split(",") if ":" in device]
    return ",".join(ucx) or None, env.get("NVSHMEM_HCA_LIST")


def last_forced(host, words="", **variables):
    return forced(host.tuning(words, **variables)[-1])


BOTH, NEITHER = ("mlx5_3:1", "mlx5_3:1"), (None, None)
UCX_ONLY, NVSHMEM_ONLY = ("mlx5_3:1", None), (None, "mlx5_3:1")


def test_a_rank_with_one_device_gets_the_nic_on_its_switch(host):
    env = host.tuning()[-1]
    assert (forced(env), env["NVSHMEM_ENABLE_NIC_PE_MAPPING"]) == (BOTH, "1")
    assert "lo" in env["UCX_NET_DEVICES"].split(",")
    assert last_forced(host, "--nproc-per-node 1", CUDA_VISIBLE_DEVICES=7) == BOTH
    assert last_forced(host, "--nproc-per-node 7 --mask") == BOTH
    assert last_forced(host, "--ranks-per-device 2") == BOTH


@pytest.mark.parametrize(
    "words", ["--nproc-per-node 1", "--nproc-per-node 4", "--devices-per-rank 4 --mask"]
)
def test_a_rank_that_may_drive_more_devices_is_left_alone(host, words):
    ranks = host.json(f"plan --explain {words}")["ranks"]
    assert all(rank["nics"] for rank in ranks)
    assert "may drive other devices" in ranks[0]["reasons"][-1]
    assert {forced(rank["env"]) for rank in ranks} == {NEITHER}


def test_under_other_launchers_too(host):
    def whoami(words="", **variables):
        return forced(host.json(f"whoami {words}", **variables)["env"])

    def torchrun(size):
        return {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 16, "LOCAL_WORLD_SIZE": size}

    first = ("mlx5_0:1", "mlx5_0:1")
    assert (whoami(), whoami(**torchrun(1)), whoami(**torchrun(8))) == (NEITHER, NEITHER, first)
    assert whoami("--assigned-device 7") == BOTH
    assert whoami("--tp 4 --dp-local-rank 1 --replica-rank 3") == BOTH
    assert whoami("--tp 4 --dp-local-rank 1") == NEITHER


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        (["PIX SYS", "SYS PXB"], [("mlx5_0:1",) * 2, ("mlx5_1:1",) * 2]),
        (["SYS SYS", "SYS SYS"], [NEITHER] * 2),
        (["PHB SYS", "SYS NODE"], [NEITHER] * 2),
        (["PXB PXB", "PXB PXB"], [NEITHER] * 2),
        (["PIX SYS", "SYS NODE"], [("mlx5_0:1", None), NEITHER]),
        (["PIX PIX"], [("mlx5_0:1,mlx5_1:1", None)]),
    ],
)
def test_ties_and_far_nics_are_no_evidence(bare, matrix, expected):
    gpus = [f"GPU{i}" for i in range(len(matrix))]
    rows = [["", *gpus, "mlx5_0", "mlx5_1", "CPU Affinity"]]
    for gpu, nics in zip(gpus, matrix, strict=True):
        rows.append([gpu, *("X" if g == gpu else "SYS" for g in gpus), *nics.split(), "0-7"])
    text = "".join("\t".join(row) + "\n" for row in rows)
    assert [forced(env) for env in bare.tuning("--topology -", stdin=text)] == expected


def test_ranks_on_one_switch_are_spread_over_its_nics(bare):
    for node, bus in enumerate("13"):
        for n in range(2):
            bare.tree.nvidia(f"0000:{bus}{4 + n}:00.0", node, f"{bus}0")
            bare.tree.nic(f"mlx5_{2 * node + n}", f"0000:{bus}{6 + n}:00.0", node, f"{bus}0")
    assert [forced(env) for env in bare.tuning()] == [(f"mlx5_{n}:1",) * 2 for n in range(4)]


@pytest.mark.parametrize(
    "kinds", [("Unknown", "Unknown"), ("iWARP", "iWARP"), ("InfiniBand", "Ethernet")]
)
def test_nics_that_ucx_cannot_use_or_that_cannot_reach_each_other(bare, kinds):
    for node, kind in enumerate(kinds):
        bare.tree.nvidia(f"0000:{node + 1}4:00.0", node, f"{node + 1}0")
        bare.tree.nic(f"nic{node}", f"0000:{node + 1}5:00.0", node, f"{node + 1}0", kind=kind)
    assert bare.column("nics") == [["nic0"], ["nic1"]]
    assert bare.column("nic_distance") == ["PIX"] * 2
    assert bare.tuning() == [{}] * 2


def test_what_a_file_does_not_say_is_not_made_up(host):
    machine = host.json("topo")

    def from_file(changes, **more):
        nics = [nic | changes(nic) for nic in machine["nics"]]
        return last_forced(host, "--topology -", stdin=json.dumps(machine | {"nics": nics} | more))

    assert from_file(lambda _: {"fabric": "verbs"}) == BOTH
    assert from_file(lambda n: {"fabric": "verbs", "name": "irdma" + n["name"][-1]}) == NEITHER
    assert from_file(lambda _: {}, source="nccl") == (None, "mlx5_3")


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("UCX_NET_DEVICES=all", NVSHMEM_ONLY),
        ("NVSHMEM_HCA_PE_MAPPING=mlx5_0:1:8", UCX_ONLY),
        ("NVSHMEM_ENABLE_NIC_PE_MAPPING=0", UCX_ONLY),
        ("UCX_TLS=rc,tcp,cuda_copy", BOTH),
        ("UCX_TLS=^tcp", BOTH),
        ("UCX_TLS=\\rc_verbs", BOTH),
        ("NCCL_IB_DISABLE=0", BOTH),
        ("FI_PROVIDER=verbs", BOTH),
        ("NCCL_IB_DISABLE=1", NEITHER),
        ("NCCL_IB_DISABLE=0x2", NEITHER),
        ("NCCL_NET=socket", NEITHER),
        ("UCX_TLS=tcp,sm", NEITHER),
        ("UCX_TLS=^ib", NEITHER),
        ("NVSHMEM_REMOTE_TRANSPORT=none", NEITHER),
        ("FI_PROVIDER=tcp", NEITHER),
    ],
)
def test_a_setting_stands_wherever_it_is_made(host, tmp_path, setting, expected):
    name, value = setting.split("=")
    assert last_forced(host, **{name: value}) == expected
    own = {"UCX": "ucx.conf", "NVSHMEM": ".nvshmem.conf"}.get(name.split("_")[0], "nccl.conf")
    (tmp_path / own).write_text(f"{setting}\n")
    places = {"HOME": tmp_path, "NCCL_CONF_FILE": tmp_path / "nccl.conf"}
    assert last_forced(host, **places) == expected
    (tmp_path / own).write_text(f"#{setting}\n")
    assert last_forced(host, **places) == BOTH


def test_nvshmems_named_file(host, tmp_path):
    (tmp_path / "site").write_text("\t NVSHMEM_HCA_LIST = mlx5_0 # storage is on the others\r\n")
    assert last_forced(host, NVSHMEM_CONF_FILE=tmp_path / "site") == UCX_ONLY


def test_the_sites_choice_of_nics_stands(host):
    taken = host.column("nics", NCCL_IB_HCA="=mlx5_0:1,mlx5_3")
    assert {nics[0] for nics in taken} == {"mlx5_0", "mlx5_3"}
    assert host.column("nics", NCCL_IB_HCA="^mlx5_0")[0] == ["mlx5_1"]
    assert "NCCL_IB_HCA names none" in host.warnings(NCCL_IB_HCA="=mlx5")


@pytest.mark.parametrize(
    ("value", "port"),
    [("", 1), ("mlx5_0:2", 2), ("^mlx5_0:1", 2), ("mlx5_0::1", 1), ("mlx5_0:3", None), ("^", None)],
)
def test_each_port_of_a_nic_can_be_chosen(bare, value, port):
    bare.tree.nvidia("0000:14:00.0", 0, "10")
    bare.tree.nic("mlx5_0", "0000:15:00.0", 0, "10", ports=((4, 400), (4, 200), (1, 400)))
    assert last_forced(bare, NCCL_IB_HCA=value) == (port and f"mlx5_0:{port}",) * 2


@pytest.mark.parametrize(
    ("value", "taken", "ignored"),
    [
        ("mlx5_0,,mlx5_3,", "03", None),
        ("^mlx5_0,mlx5_7", "123", None),
        ("mlx5_0, mlx5_3", "0", "' mlx5_3'"),
        ("mlx5_0:1 mlx5_3:1", "0", "'mlx5_0:1 mlx5_3:1'"),
        ("=mlx5_0,=mlx5_3", "0", "'=mlx5_3'"),
        ("^mlx5_0,^mlx5_3", "123", "'^mlx5_3'"),
        ("mlx5_0,mlx5_1-3", "0", "'mlx5_1-3'"),
        ("mlx5_0," * 32 + "mlx5_3", "0", "'mlx5_3'"),
    ],
)
def test_the_part_of_a_list_that_nccl_ignores_is_named(host, value, taken, ignored):
    plan = host.json("plan", NCCL_IB_HCA=value)
    assert {nic[-1] for rank in plan["ranks"] for nic in rank["nics"]} == set(taken)
    assert [warning.split(" in NCCL_IB_HCA")[0] for warning in plan["warnings"]] == (
        [f"NCCL ignores {ignored}"] if ignored else []
    )


def test_a_list_that_nccls_releases_read_differently(host, tmp_path):
    (tmp_path / "crlf").write_text("NCCL_IB_HCA=mlx5_3\r\n")
    (tmp_path / ".nccl.conf").write_text("NCCL_IB_HCA=mlx5_3\n")
    for place in ({"NCCL_CONF_FILE": tmp_path / "crlf"}, {"HOME": tmp_path}):
        assert host.column("nics", **place) == [["mlx5_3"]] * 8
        assert "from 2.30 it reads 'mlx5_3' in" in host.warnings(**place)
        assert last_forced(host, **place) == NEITHER
        assert host.warnings(NCCL_IB_HCA="mlx5", **place) == ""


def test_oneccl_is_told_the_local_ranks(hosts):
    intel = hosts["intel"]
    assert intel.tuning()[-1] == {
        "CCL_ATL_TRANSPORT": "ofi",
        "CCL_PROCESS_LAUNCHER": "none",
        "CCL_LOCAL_RANK": "11",
        "CCL_LOCAL_SIZE": "12",
    }
    assert intel.tuning(CCL_PROCESS_LAUNCHER="pmix", CCL_ATL_TRANSPORT="mpi")[-1] == {}
    assert intel.tuning("--nproc-per-node 1") == [{}]


def test_oneccl_keeps_mpi_where_that_can_start(hosts):
    sizes = {"RANK": 0, "LOCAL_RANK": 0, "SIZE": 2, "LOCAL_SIZE": 2}
    mpirun = {f"OMPI_COMM_WORLD_{name}": value for name, value in sizes.items()}
    env = hosts["intel"].json("whoami", PMIX_RANK=0, **mpirun)["env"]
    assert ("CCL_ATL_TRANSPORT" in env, env["CCL_LOCAL_SIZE"]) == (False, "2")


@pytest.fixture
def mig(bare, stand_ins):
    """Plans for a GPU of two instances."""
    minor = bare.tree.nvidia("0000:10:00.0", 1)
    bare.tree.write(f"proc/driver/nvidia/capabilities/gpu{minor}/mig/gi1/access")
    env = {"LD_LIBRARY_PATH": stand_ins, "CUDA_VISIBLE_DEVICES": "MIG-one,MIG-two"}
    return lambda words: bare.json(f"plan {words}", CUDA_DEVICE_ORDER="PCI_BUS_ID", **env)


def test_masked_ranks_keep_their_local_rank_and_the_user_is_told(host, mig):
    plans = [host.json("plan --mask --nproc-per-node 2"), mig("--backend gloo")]
    for plan in plans:
        assert [(r["local_rank"], r["device"]) for r in plan["ranks"]] == [
            (0, "cuda:0"),
            (1, "cuda:0"),
        ]
        (warning,) = plan["warnings"]
        assert "set_device(LOCAL_RANK) fails" in warning
        assert "RANKWIRE_DEVICE" in warning
    assert host.warnings("--mask --nproc-per-node 1") == ""


def test_nccl_on_several_mig_instances(mig):
    assert "NCCL does not support several ranks on MIG" in "\n".join(mig("")["warnings"])
    assert mig("--nproc-per-node 1")["warnings"] == []


def test_no_tuning_sets_our_other_options_aside(hosts, host, mig):
    words = "--no-tuning --mask --bind cores --threads 3 --interface lo"
    for machine in hosts.values():
        assert not any(machine.tuning(words))
        assert not any(machine.tuning(RANKWIRE_NO_TUNING=1))
        assert set(machine.column("bound", words)) == {None}
    assert host.column("device", words) == host.column("device")
    assert host.warnings(words).count("has no effect with --no-tuning") == 4
    assert not any("CUDA_VISIBLE_DEVICES" in rank["env"] for rank in mig("--no-tuning")["ranks"])
    assert host.warnings("--no-tuning", NCCL_CONF_FILE="/dev/zero") == ""


@pytest.mark.parametrize("option", ["nproc-per-node", "tp", "interface", "topology", "bind"])
def test_an_empty_value_is_refused(host, option):
    for words in (f"plan --{option}=", f"run --{option}= train.py"):
        assert f"--{option} is ''" in host.refusal(words, 2)


@pytest.mark.parametrize("name", ["NPROC_PER_NODE", "MAX_RESTARTS", "NODE_RANK", "STANDALONE"])
def test_so_is_an_empty_variable_of_torchruns(host, name):
    assert f"PET_{name} is ''" in host.refusal("run train.py", 2, **{f"PET_{name}": ""})
