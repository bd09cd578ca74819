"""Real training by forked ranks: DDP, with dropout and a DataLoader's workers."""

import json

import pytest

from ..common import SHORT_TMPDIR, WORKERS

pytestmark = pytest.mark.slow

SCRIPT = WORKERS / "train_with_dropout.py"
SOURCES = ("random", "numpy", "torch", "dropout", "loader")


def train(run, host, flags, *words):
    job = run(host, f"--nproc-per-node 2 {flags}", SCRIPT, *words, env=SHORT_TMPDIR).exits(0)
    ranks = sorted(map(json.loads, job.stdout.splitlines()), key=lambda seen: seen["rank"])
    assert [seen.pop("was_preloaded") for seen in ranks] == ["--preload" in flags] * 2, job.stderr
    return ranks


@pytest.mark.releases
def test_seeded_ranks_have_the_same_losses_forked_or_started(run, host):
    started, forked = (train(run, host, flags, "7") for flags in ("", "--preload"))
    assert forked == started
    assert forked[0]["losses"][-1] < forked[0]["losses"][0]
    assert forked[0]["losses"] != forked[1]["losses"]


def test_unseeded_ranks_draw_numbers_of_their_own(run, host):
    first, second = train(run, host, "--preload")
    assert [source for source in SOURCES if first[source] == second[source]] == []
