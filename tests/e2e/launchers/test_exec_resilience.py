"""Bad networks and stopped peers, which `exec` and `--hosts` must outlast."""

import signal
import time

import pytest

from .common import lines, shell

pytestmark = pytest.mark.slow


@pytest.fixture
def rank(pair, rankwire):
    def start(number, size=2):
        env = {"RANK": str(number), "WORLD_SIZE": str(size), "MASTER_ADDR": "10.20.0.1"}
        return pair[number % 2].start(rankwire, "exec", "printenv", "RANK", env=env)

    return start


def spoil(hosts):
    hosts[1].delay(200)
    for host in hosts:
        host.lose(2)


def test_exec_meets_despite_loss_and_delay(pair, rank):
    spoil(pair)
    for _ in range(3):
        assert [lines(one) for one in [rank(0), rank(1)]] == [["0"], ["1"]]


def test_hosts_runs_despite_loss_and_delay(ssh_pair, run):
    spoil(ssh_pair)
    assert lines(run("--hosts alpha,bravo", *shell("echo $RANK"))) == ["0", "1"]


@pytest.mark.parametrize("has_met", [False, True])
def test_exec_meets_despite_a_link_that_is_down(pair, rank, has_met):
    ranks = [rank(0, 3), rank(1, 3)] if has_met else []
    if has_met:
        ranks[0].prints("waiting for rank 2 of 3")
    with pair[1].cable() as cable:
        cable.cut(keep_carrier=False)
        ranks += [rank(number, 3) for number in range(len(ranks), 3)]
        time.sleep(20)
    assert [lines(one) for one in ranks] == [["0"], ["1"], ["2"]]


@pytest.mark.parametrize("has_started", [False, True])
def test_hosts_runs_despite_a_link_that_is_down(ssh_pair, run, has_started):
    def start():
        return run("--hosts alpha,bravo", *shell("echo up; sleep 3; echo done"))

    job = start().prints("up\n", times=2) if has_started else None
    with ssh_pair[1].cable() as cable:
        cable.cut(keep_carrier=False)
        job = job or start()
        time.sleep(20)
    assert lines(job) == ["done", "done", "up", "up"]


@pytest.mark.parametrize(("stopped", "seconds"), [(0, 15), (1, 65)])
def test_exec_waits_for_a_stopped_rank(rank, stopped, seconds):
    ranks = [rank(0, 3), rank(1, 3)]
    ranks[0].prints("waiting for rank 2 of 3")
    ranks[stopped].signal(signal.SIGSTOP)
    ranks.append(rank(2, 3))
    time.sleep(seconds)
    ranks[stopped].signal(signal.SIGCONT)
    assert [lines(one) for one in ranks] == [["0"], ["1"], ["2"]]


def test_exec_waits_for_torchruns_store_behind_a_link_that_is_down(pair, rankwire, python):
    serve = "import torch.distributed as d, time; s = d.TCPStore('localhost', 29500, None, True)"
    pair[0].start(python, "-uc", f"{serve}; print('up'); time.sleep(99)").prints("up")
    env = {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    env |= {"MASTER_ADDR": "10.20.0.1", "MASTER_PORT": "29500"}
    with pair[0].cable() as cable:
        cable.cut(keep_carrier=False)
        ranks = [
            host.start(rankwire, "exec", "printenv", "RANK", env=env | {"RANK": str(number)})
            for number, host in enumerate(pair)
        ]
        time.sleep(10)
    assert [lines(one) for one in ranks] == [["0"], ["1"]]
