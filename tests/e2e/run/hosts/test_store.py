import pytest

from ..common import WORKERS, shell


@pytest.mark.releases
def test_answers_equal_those_of_pytorchs_own_server(run, host, torch_release):
    recent = ["time_outs: 4 equal", "wake_ups: 3 equal", "raw_bytes: 1 equal"]
    assert run(host, "", WORKERS / "compare_stores.py").exits(0).stdout.splitlines() == [
        "random_calls: 3003 equal",
        *(recent if torch_release > (2, 3) else ["time_outs: 2 equal"]),
    ]


@pytest.mark.parametrize(
    "flags",
    ["--master-addr 10.20.0.1", "--rdzv-backend c10d --rdzv-endpoint alpha --local-addr 10.20.0.1"],
)
def test_a_job_on_one_host_listens_on_loopback_only(run, lab, flags):
    launcher = run(lab.cluster(1)[0], flags, *shell("ss --no-header --listening --tcp -n"))
    sockets = launcher.exits(0).stdout.splitlines()
    assert {line.split()[3].rpartition(":")[0] for line in sockets} == {"127.0.0.1"}
