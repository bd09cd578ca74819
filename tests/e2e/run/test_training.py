"""Real PyTorch, from one host to an elastic job."""

import re
import signal

import pytest
from package.common import INSIDE, assert_joined

from .common import TRAIN, all_exit


def losses(process):
    return [float(loss) for loss in re.findall(r"loss +([\d.]+)", process.stdout)]


def assert_trained(first, ranks):
    assert losses(first)[-1] < losses(first)[0] / 10
    assert f"weights are equal on all {ranks} ranks" in first.stdout


@pytest.mark.releases
def test_one_host(run, host):
    assert_trained(run(host, "--standalone --nproc-per-node 2", TRAIN, "--cpu").exits(0), ranks=2)


@pytest.mark.releases
def test_two_hosts_whose_names_differ_and_resolve_to_loopback(job, lab):
    launchers = job(lab.cluster(2), "--nproc-per-node 2", TRAIN, "--cpu")
    summary = "4 ranks on 2 hosts, gloo; network 10.20.0.0/24 (alpha ens3, bravo ens5), proven in"
    all_exit(launchers, 0, summary)
    assert_trained(launchers[0], ranks=4)


@pytest.mark.slow
@pytest.mark.releases
def test_a_host_is_lost_and_another_taken_in(run, lab):
    alpha, bravo, charlie, delta = lab.cluster(4)
    flags = "--nnodes 2:3 --max-restarts 1 --rdzv-backend c10d --rdzv-endpoint 10.20.0.1"
    words = (TRAIN, "--cpu", "--steps=10000000", f"--checkpoint={lab.folder}/checkpoint")
    first, second, _ = (run(host, flags, *words) for host in (alpha, bravo, charlie))
    first.prints("on 3 ranks", times=3)

    charlie.kill_all()
    second.prints("charlie (node rank 2) was lost")
    first.prints("on 2 ranks\n")
    newcomer = run(delta, flags, *words)
    first.prints("resumed after step", times=2)
    first.prints("on 3 ranks\n", times=first.stdout.count("on 3 ranks\n") + 1)
    assert "(alpha ens3, bravo ens5, delta ens9), proven in" in newcomer.stderr

    resumed = [int(step) for step in re.findall(r"resumed after step (\d+)", first.stdout)]
    assert 40 <= resumed[0] < resumed[1]
    assert losses(first)[-1] < losses(first)[0] / 10
    first.signal(signal.SIGTERM)
    all_exit([first, second, newcomer], 128 + signal.SIGTERM, "alpha (node rank 0) was told to")
    assert all(host.is_left_empty() for host in lab.hosts)


@pytest.mark.slow
@pytest.mark.releases
def test_init_starts_a_group_twice(job, lab, package):
    assert_joined("rankwire", *job(lab.cluster(2), "", INSIDE / "join.py", env=package))
