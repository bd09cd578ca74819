"""rankwire.init(), whoami() and plan()."""

import json
import re
import signal

import pytest

from .common import EXAMPLES, INSIDE, assert_joined, ended, records

PAIR = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
FIRST_OF_TWO = PAIR | {"RANK": "0", "LOCAL_RANK": "0"}


@pytest.fixture
def script(installed, host):
    def start(text, *launcher, **env):
        prelude = "import dataclasses, json, os, sys, rankwire\n"
        return host.start(*launcher, installed.python, "-c", prelude + text, env=env)

    return start


def test_whoami_and_plan_say_what_the_command_says(script, installed, host, machines):
    env = {"RANKWIRE_SYSROOT": machines["intel"]}
    program = """
before = dict(os.environ)
ranks = [rankwire.whoami(tp=2, dp_local_rank=1, mask=True), *rankwire.plan(nnodes=2, tp=4, dp=None)]
print(json.dumps([dataclasses.asdict(rank) for rank in ranks]))
assert os.environ == before
assert not {"torch", "lightning", "ray", "numpy"} & set(sys.modules)
"""
    whoami, plan = (
        json.loads(host.start(installed.command, *words.split(), "--json", env=env).exits(0).stdout)
        for words in ("whoami --tp 2 --dp-local-rank 1 --mask", "plan --nnodes 2 --tp 4")
    )
    assert json.loads(script(program, **env).exits(0).stdout) == [whoami, *plan["ranks"]]
    assert len(plan["ranks"]) == 24


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("plan(tp=0)", "tp is '0', but must be a whole number"),
        ("plan(nnodes=2**32 + 1)", "nnodes is 4294967297"),
        ("plan(nproc_per_node='many')", "must be auto, gpu"),
        ("whoami(colour='red')", "there is no placement option 'colour'"),
        ("whoami(topology='a\\0b')", "has a NUL"),
        ("init(accelerator='xpu')", "no Intel device is visible"),
        ("init(timeout=30)", "must be a datetime.timedelta"),
        ("init(process_group=False); rankwire.init(bind='none')", "too late for bind='none'"),
    ],
)
def test_there_is_one_kind_of_error(script, call, message):
    script(f"rankwire.{call}", RANKWIRE_SYSROOT="/").exits(1, "rankwire.Error: ", message)


def test_threads_that_are_already_there_are_bound_too(script, installed):
    program = """
import threading, time
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
me = rankwire.init(process_group=False, bind="cores", accelerator="cpu")
assert rankwire.init(process_group=False) is me and "torch" not in sys.modules
statuses = [open(f"/proc/{thread.native_id}/status").read() for thread in threading.enumerate()]
found = [status.split("Cpus_allowed_list:")[1].split()[0] for status in statuses]
print(json.dumps({"planned": me.cpus, "found": found}))
"""
    ranks = records(*(script(program, **PAIR, RANK=n, LOCAL_RANK=n) for n in "01"))
    assert [rank["found"] for rank in ranks] == [[rank["planned"]] * 2 for rank in ranks]


@pytest.mark.parametrize("how", ["option", "variable", "launcher"])
def test_no_tuning_sets_no_variable_of_a_library_and_binds_nothing(
    script, installed, machines, how
):
    program = f"""
cpus = os.sched_getaffinity(0)
no_tuning = {how == "option"} or None
me = rankwire.init(process_group=False, bind="cores", threads=3, no_tuning=no_tuning)
assert os.sched_getaffinity(0) == cpus and me.device == "xpu:0"
print(json.dumps({{"set": list(os.environ)}}))
"""
    launcher = [installed.command, "run", "--no-tuning", "--no-python"] * (how == "launcher")
    env = {"RANKWIRE_NO_TUNING": "1"} if how == "variable" else {}
    (rank,) = records(script(program, *launcher, RANKWIRE_SYSROOT=machines["intel"], **env))
    tuning = "CCL_", "NCCL_", "GLOO_", "UCX_", "FI_", "NVSHMEM_", "OMP_", "ZE_"
    assert [name for name in rank["set"] if name.startswith(tuning)] == []


def test_as_many_variables_as_kubernetes_gives(script):
    """Comparing each name with every other takes several times the limit; hashing, a tenth."""
    program = """
import resource
many = {b"SERVICE_%d_PORT" % n: b"80" for n in range(80_000)}
os.environb._data.update(many)  # setenv itself would take quadratic time.
resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
rankwire.init(process_group=False)
"""
    script(program).exits(0)


def test_a_wait_has_a_notice_and_can_be_interrupted(script):
    program = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    rankwire.init(process_group=False)
except KeyboardInterrupt:
    assert "RANKWIRE_DEVICE" not in os.environ
    rankwire.init(process_group=False, join_timeout=1)
"""
    waiting = script(program, **FIRST_OF_TWO).prints("rankwire: ")
    waiting.signal(signal.SIGINT)
    waiting.exits(1, "rankwire.Error: ", "rank 1")
    assert "Exception ignored" not in waiting.stderr


def test_a_first_rank_that_never_serves_the_store_is_named(script):
    program = """
import datetime
starts = os.environ["RANK"] != "0"
rankwire.init(process_group=starts, timeout=datetime.timedelta(seconds=1))
"""
    ranks = [script(program, **PAIR, RANK=n, LOCAL_RANK=n) for n in "01"]
    ranks[1].exits(1, "rankwire.Error: rank 0 (127.0.0.1, port ", "did not come")


def test_under_torchrun_on_two_hosts_and_again_after_the_group_is_gone(installed, lab):
    torchrun = installed.python, "-m", "torch.distributed.run", "--nnodes=2"
    started = [
        host.start(*torchrun, f"--node-rank={n}", "--master-addr=10.20.0.1", INSIDE / "join.py")
        for n, host in enumerate(lab.cluster(2))
    ]
    assert_joined("torchrun", *started)


@pytest.mark.parametrize(
    "launcher",
    [
        [],
        pytest.param(["-m", "torch.distributed.run", "--nproc-per-node=4"], marks=pytest.mark.slow),
    ],
)
def test_the_engine_gets_devices_0_to_3_whoever_starts_it(installed, host, machines, launcher):
    described = host.start(
        installed.command, "topo", "--json", env={"RANKWIRE_SYSROOT": machines["nvidia"]}
    )
    env = {"RANKWIRE_TOPOLOGY": str(described.exits(0).files["stdout"]), "RANKWIRE_BACKEND": "gloo"}
    engine = host.start(installed.python, *launcher, EXAMPLES / "engine.py", env=env)
    ended(engine).exits(0)
    found = re.findall(r"rank (\d): dp (\d), tp (\d), (\S+), answer (\S+)", engine.stdout)
    assert [rank[:4] for rank in found] == [
        (str(n), str(n // 2), str(n % 2), f"cuda:{n}") for n in range(4)
    ]
    assert found[0][4] == found[1][4] != found[2][4] == found[3][4]
