"""Under `rankwire run`, a script that calls init() is watched as any other."""

import json
import re

import pytest

REFUSED = 125
GATED = """
import os, time
def dawdle(gate):
    while not os.path.exists(gate):
        time.sleep(0.05)
if os.environ["RANK"] == os.environ["LATE"]:
    dawdle("start")
"""
INIT = "import rankwire; rankwire.init()"
PLAIN = "import torch; torch.distributed.init_process_group('gloo')"
LIGHTNING = """
import lightning, rankwire.lightning
lightning.Fabric(**rankwire.lightning.trainer_arguments()).launch()
"""


@pytest.fixture
def run(installed, host):
    def start(flags, code, late):
        (host.folder / "script.py").write_text(GATED + code)
        words = installed.command, "run", "--nproc-per-node=2", *flags.split(), "script.py"
        return host.start(*words, env={"LATE": str(late)})

    return start


@pytest.mark.parametrize(
    ("code", "late"),
    [
        pytest.param(INIT, 0, id="init"),
        pytest.param(LIGHTNING, 1, id="lightning", marks=pytest.mark.slow),
    ],
)
def test_a_rank_that_never_comes_is_named_and_ends_the_job(run, code, late):
    launcher = run("--stall-notice=1 --stall-timeout=3", code, late)
    launcher.exits(REFUSED, "The job goes on.", "past --stall-timeout")
    words = rf"rank {1 - late} has been in init_process_group for \d+ s. Missing: rank {late}."
    assert len(re.findall(words, launcher.stderr)) == 2


@pytest.mark.parametrize(
    "code", [pytest.param(INIT, id="init"), pytest.param(PLAIN, id="plain", marks=pytest.mark.slow)]
)
def test_the_wait_ends_when_the_rank_comes_and_later_ones_are_named(run, installed, host, code):
    later = """
import torch.distributed as dist
print("started"); dawdle("barrier" if dist.get_rank() == 0 else "never")
dist.distributed_c10d._get_default_store().barrier("epoch", 2)
"""
    launcher = run("--stall-notice=1", code + later, late=1)
    launcher.prints("rank 0 has been in init_process_group").prints("Missing: rank 1.")
    (host.folder / "start").touch()
    launcher.prints("started", times=2)
    status = json.loads(host.start(installed.command, "status", "--json").exits(0).stdout)
    assert status["stall"] is None
    (host.folder / "barrier").touch()
    launcher.prints("the store key 'default_pg/0//epoch/last_member' for ")
