"""A job that torchrun finishes, rankwire finishes: over a bad network, and with slow hosts."""

import contextlib
import signal
import time

import pytest
from lab import Nic, eventually

from ..common import WORKERS, all_exit, all_refuse, shell, until, variables

ENV = ("--no-python", "env")


@contextlib.contextmanager
def cut_off(host, keep_carrier=False):
    with host.cable() as cable:
        cable.cut(keep_carrier)
        yield


def await_probe(host):
    eventually(lambda: "SYN-SENT" in host.start("ss", "--tcp").exits(0).stdout, "a probe")


def test_packet_loss(job, lab):
    hosts = lab.cluster(4)
    for host in hosts:
        host.lose(2)
    for _ in range(5):
        all_exit(job(hosts, "", *ENV), 0)


def test_a_lost_syn_does_not_cost_the_faster_network(job, lab):
    hosts = [
        lab.host(
            name,
            Nic("eno1", f"10.20.0.{i + 1}/24", "lan", rate="20mbit"),
            Nic("ib0", f"10.30.0.{i + 1}/24", "fabric"),
        )
        for i, name in enumerate(["alpha", "bravo"])
    ]
    hosts[1].firewall('iifname "ib0" tcp flags == syn numgen inc mod 1000 == 0 drop')
    assert variables(job(hosts, "", *ENV)[1])["RANKWIRE_IFNAME"] == "ib0"


@pytest.mark.slow
def test_delay(job, lab):
    hosts = lab.cluster(2)
    for host in hosts:
        host.delay(200)
        host.lose(2)
    all_exit(job(hosts, "", *ENV), 0, "proven in")


@pytest.mark.slow
def test_probes_get_longer_where_every_message_is_slow(job, lab):
    hosts = lab.cluster(2)
    hosts[1].delay(1400)
    lab.forget_neighbours()
    all_exit(job(hosts, "", *ENV), 0, "proven in")


def test_a_firewall_is_still_named_over_a_lossy_network(job, lab):
    hosts = lab.cluster(2)
    hosts[1].firewall("tcp flags == syn drop", "numgen random mod 100 < 2 drop")
    all_refuse(job(hosts, "", *ENV), "alpha cannot reach bravo", "firewall")


LONG_OUTAGES = [
    pytest.param(20, victim, keep_carrier, marks=pytest.mark.slow)
    for victim in (0, 1)
    for keep_carrier in (False, True)
]


@pytest.mark.parametrize(("seconds", "victim", "keep_carrier"), [(6, 1, False), *LONG_OUTAGES])
def test_a_link_that_is_down_during_the_proof(job, lab, seconds, victim, keep_carrier):
    hosts = lab.cluster(2)
    hosts[1].firewall("tcp flags == syn drop")  # Holds the proof until the link is down.
    launchers = job(hosts, "", *ENV)
    await_probe(hosts[0])
    with cut_off(hosts[victim], keep_carrier):
        hosts[1].firewall()
        lab.forget_neighbours()
        time.sleep(seconds)
    all_exit(launchers, 0, "proven in")


def test_a_link_that_is_down_during_the_meeting(run, lab):
    alpha, bravo, charlie = lab.cluster(3)
    flags = "--nnodes 3 --master-addr 10.20.0.1 --silence-notice 1 --shutdown-timeout 1"
    launchers = [run(alpha, flags, *ENV), run(bravo, f"{flags} --node-rank 1", *ENV)]
    launchers[1].prints("here so far: alpha, bravo")
    with cut_off(alpha):
        launchers.append(run(charlie, f"{flags} --node-rank 2", *ENV).prints("waiting for"))
        launchers[0].prints("bravo has been silent")
    all_exit(launchers, 0)


def test_an_outage_past_the_kernels_own_timeout_ends_nothing(job, lab):
    hosts = lab.cluster(2)
    for host in hosts:  # TCP gives up after a second and a half, instead of 15 minutes.
        host.configure("sh", "-c", "echo 2 >/proc/sys/net/ipv4/tcp_retries2")
    launchers = job(hosts, "--silence-notice 4", *shell(f"echo up; {until('../end')}"))
    launchers[1].prints("up")
    with cut_off(hosts[1], keep_carrier=True):
        for launcher in launchers:
            launcher.prints("has been silent")
    (lab.folder / "end").touch()
    all_exit(launchers, 0)


@pytest.mark.slow
def test_a_late_launcher_on_a_loopback_master(run, host):
    first = run(host, "--nnodes 2", *shell("true")).prints("waiting for node rank 1", times=4)
    all_exit([run(host, "--nnodes 2 --node-rank 1", *shell("true")), first], 0)


class Trial:
    """One training job under each launcher, on the same hosts at the same time."""

    def __init__(self, lab, rankwire, python):
        self.hosts, self.end = lab.cluster(2), lab.folder / "end"
        self.python, self.started = python, [[], []]
        self.launchers = [(rankwire, "run"), (python, "-m", "torch.distributed.run")]
        for host in self.hosts:
            host.resolve("alpha", "10.20.0.1")

    def start(self, *nodes):
        for node in nodes:
            host = self.hosts[node]
            for port, launcher in enumerate(self.launchers, 29500):
                flags = (
                    f"--nnodes 2 --node-rank {node} --master-addr 10.20.0.1 --master-port {port}"
                )
                env = {"PYTHON_EXEC": self.python}
                if "torch.distributed.run" in launcher:
                    env["GLOO_SOCKET_IFNAME"] = host.nics[-1].name
                words = *launcher, *flags.split(), WORKERS / "keep_reducing.py", self.end
                self.started[node].append(host.start(*words, env=env))

    def await_training(self):
        for launcher in self.started[0] + self.started[1]:
            eventually(lambda one=launcher: "training" in one.stdout or not one.running, "it", 600)

    def freeze(self, node, seconds):
        for launcher in self.started[node]:
            launcher.signal(signal.SIGSTOP)
        time.sleep(seconds)
        for launcher in self.started[node]:
            launcher.signal(signal.SIGCONT)

    def finish(self):
        self.await_training()
        self.end.touch()
        for launcher in self.started[0] + self.started[1]:
            assert launcher.exits(0).stdout.split() == ["training", "trained"]


@pytest.mark.slow
class TestBesideTorchrun:
    @pytest.fixture
    def trial(self, lab, rankwire, python):
        return Trial(lab, rankwire, python)

    def test_2_percent_loss_and_200_ms_of_delay(self, trial):
        trial.hosts[1].delay(200)
        for host in trial.hosts:
            host.lose(2)
        trial.start(0, 1)
        trial.finish()

    def test_a_link_is_down_for_20_s_at_the_meeting_and_again_later(self, trial):
        trial.start(0)
        with cut_off(trial.hosts[1]):
            trial.start(1)
            time.sleep(20)
        trial.await_training()
        with cut_off(trial.hosts[1]):
            time.sleep(20)
        trial.finish()

    @pytest.mark.parametrize("late", [0, 1])
    def test_a_host_starts_a_minute_late(self, trial, late):
        trial.start(1 - late)
        time.sleep(60)
        trial.start(late)
        trial.finish()

    @pytest.mark.parametrize("node", [0, 1])
    def test_a_launcher_is_frozen_for_135_s(self, trial, node):
        trial.start(0, 1)
        trial.await_training()
        trial.freeze(node, 135)
        trial.finish()
