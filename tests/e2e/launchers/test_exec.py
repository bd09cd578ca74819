"""The rendezvous itself, among ranks that the test numbers."""

import fcntl
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from lab import Nic, eventually

from .common import HERE, PROVEN, REFUSED, lines, listen, port_of, show


@pytest.fixture
def rank(rankwire):
    """rank(host, "RANK/WORLD_SIZE LOCAL_RANK", words...) starts one, with a master on alpha."""

    def start(host, numbers, *words, **env):
        told = zip(
            ("RANK", "WORLD_SIZE", "LOCAL_RANK"), numbers.replace("/", " ").split(), strict=True
        )
        env = dict(told) | {"MASTER_ADDR": "alpha", "MASTER_PORT": "29500"} | env
        return host.start(rankwire, "exec", *(words or ("echo", "started")), env=env)

    return start


def all_refuse(ranks, *words):
    assert [rank.exits(REFUSED, *words).stdout for rank in ranks] == [""] * len(ranks)


def test_alone_it_becomes_the_program(host, rankwire):
    script = 'echo $$ $RANK/$WORLD_SIZE $MASTER_ADDR "$1"; ls /proc/$$/fd; exit 7'
    process = host.start(rankwire, "exec", "sh", "-c", script, "sh", "$local_rank --tp")
    assert process.exits(7).stdout == f"{process.pid} 0/1 127.0.0.1 $local_rank --tp\n0\n1\n2\n"


def test_wrong_usage(host, rankwire):
    host.start(rankwire, "exec").exits(2, "which program?")
    host.start(rankwire, "exec", "--master-port=0", "true").exits(2, "--master-port is '0'")
    host.start(rankwire, "exec", "--join-timeout=soon", "true").exits(2, "a number of seconds")
    host.start(rankwire, "exec", "/etc/hosts").exits(126, "Permission denied")
    host.start(rankwire, "exec", "true", env={"MASTER_ADDR": "n[1-2]"}).exits(REFUSED, "one host")


def test_the_time_out_may_be_a_fraction(host, rank):
    alone = rank(host, "0/2 0", "--join-timeout=.2", "true", MASTER_ADDR="localhost")
    alone.exits(REFUSED, "gave up after 0 s")


def test_a_full_console_does_not_hold_up_the_program(host, rankwire):
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    assert lines(host.start(rankwire, "exec", "echo", "started", stderr=writer)) == ["started"]
    os.close(reader)
    os.close(writer)


def test_no_tuning_sets_only_torchruns_variables_and_refuses_no_placement(pair, rank, machine):
    env = {"RANKWIRE_TOPOLOGY": machine([0]), "RANKWIRE_NO_TUNING": "1", "LOCAL_WORLD_SIZE": "2"}
    ranks = [rank(pair[n // 2], f"{n}/4 {n % 2}", "env", **env) for n in range(4)]
    torchruns = ("RANK", "WORLD_", "LOCAL_", "GROUP_", "ROLE_", "MASTER_", "TORCH", "OMP_NUM")
    for one in ranks:
        names = {line.split("=")[0] for line in lines(one)} - pair[0].env.keys()
        assert {name for name in names if not name.startswith(torchruns)} == set()


def test_few_open_files_refuse_only_a_job_that_cannot_fit(host, rankwire):
    def start(number, size):
        env = {"RANK": str(number), "WORLD_SIZE": str(size), "MASTER_ADDR": "localhost"}
        return host.start("prlimit", "--nofile=40", rankwire, "exec", "true", env=env)

    assert [one.wait() for one in [start(number, 12) for number in range(12)]] == [0] * 12
    start(0, 32).exits(REFUSED, "open files", "ulimit -Hn")


def test_under_our_mask_local_rank_is_the_device_and_the_user_is_told(host, rank, machine):
    env = {"RANKWIRE_TOPOLOGY": machine(), "MASTER_ADDR": "localhost"}
    words = ("--mask", *show("LOCAL_RANK RANKWIRE_DEVICE"))
    ranks = [rank(host, f"{n}/2 {n}", *words, **env) for n in range(2)]
    assert [lines(one) for one in ranks] == [["0 cuda:0"]] * 2
    assert "has LOCAL_RANK=0" in ranks[0].stderr


def test_a_shared_device_is_seen_without_local_ranks(host, rankwire, machine):
    env = {"RANKWIRE_TOPOLOGY": str(machine()), "MASTER_ADDR": "localhost", "PMI_SIZE": "2"}
    env |= {"CUDA_VISIBLE_DEVICES": "0"}
    for one in [host.start(rankwire, "exec", "true", env=env | {"PMI_RANK": n}) for n in "01"]:
        one.exits(REFUSED, "would share one device")


@pytest.mark.parametrize(
    ("rank", "size", "inherited"),
    [
        ("RANK", "WORLD_SIZE", {"PMI_RANK": "0", "PMI_SIZE": "1"}),
        ("MPIRUN_RANK", "MPIRUN_NPROCS", {}),
    ],
)
def test_plain_numbers(host, rankwire, rank, size, inherited):
    env = inherited | {"MASTER_ADDR": "localhost", size: "2"}
    words = rankwire, "exec", *show("RANK WORLD_SIZE")
    ranks = [host.start(*words, env=env | {rank: n}) for n in "01"]
    assert [lines(one) for one in ranks] == [["0 2"], ["1 2"]]


@pytest.mark.parametrize("name", ["RANK", "LOCAL_RANK", "MPI_RANK", "OMPI_MCA_orte_ess_vpid"])
def test_a_rank_without_a_size_does_not_train_alone(host, rankwire, name):
    env = {name: "3", "MASTER_ADDR": "localhost"}
    host.start(rankwire, "exec", "true", env=env).exits(REFUSED, f"{name} is 3")


def test_every_rank_gets_its_hosts_network(pair, rank):
    names = show("NCCL_SOCKET_IFNAME GLOO_SOCKET_IFNAME GROUP_RANK LOCAL_WORLD_SIZE MASTER_PORT")
    ranks = [rank(pair[n % 2], f"{n}/3 {n // 2}", *names) for n in (2, 1, 0)]
    on_alpha, on_bravo = ["=ens3 ens3 0 2 29500"], ["=ens5 ens5 1 1 29500"]
    assert [lines(one) for one in ranks] == [on_alpha, on_bravo, on_alpha]
    assert [PROVEN in one.stderr for one in ranks] == [False, False, True]


def test_a_setting_of_any_rank_is_proven(pair, rank):
    ranks = [rank(pair[0], "0/3 0"), rank(pair[1], "1/3 0")]
    ranks.append(rank(pair[1], "2/3 1", GLOO_SOCKET_IFNAME="ens3"))
    all_refuse(ranks, "bravo has no interface that matches GLOO_SOCKET_IFNAME=ens3")


def test_ranks_of_one_host_may_have_different_settings(pair, rank):
    name = show("GLOO_SOCKET_IFNAME")
    ranks = [rank(pair[0], "0/3 0", *name), rank(pair[1], "1/3 0", *name)]
    ranks.append(rank(pair[1], "2/3 1", *name, GLOO_SOCKET_IFNAME="ens5"))
    assert [lines(one) for one in ranks] == [["ens3"], ["ens5"], ["ens5"]]


def test_interface_chooses_the_network(pair, rank):
    for number, host in enumerate(pair):
        host.plug(nic := Nic("ib0", f"10.30.0.{number + 1}/24", "fabric"))
        host.wait_for_links([nic])
    words = ("--interface=10.30.0.0/24", *show("RANKWIRE_ADDRESS"))
    ranks = [rank(host, f"{n}/2 0", *words) for n, host in enumerate(pair)]
    assert [lines(one) for one in ranks] == [["10.30.0.1"], ["10.30.0.2"]]


def test_sizes_that_disagree(pair, rank):
    job = {"TORCHELASTIC_RUN_ID": "a"}
    ranks = [rank(pair[0], "0/2 0", **job), rank(pair[1], "1/4 0", **job)]
    all_refuse(ranks, "2 for rank 0 on alpha, but 4 for rank 1 on bravo")


def test_local_counts_that_disagree(pair, rank):
    ranks = [
        rank(pair[0], "0/2 0", GROUP_RANK="0", LOCAL_WORLD_SIZE="1"),
        rank(pair[1], "1/2 0", GROUP_RANK="1", LOCAL_WORLD_SIZE="3"),
    ]
    all_refuse(ranks, "rank 1 on bravo was told that node 1 has 3, but it has 1 (rank 1)")


def test_one_rank_twice(pair, rank):
    job = {"TORCHELASTIC_RUN_ID": "a"}
    ranks = [rank(pair[0], "0/3 0", **job)]
    ranks += [rank(host, "1/3 1", **job) for host in pair]
    ranks[1].exits(REFUSED)
    all_refuse([*ranks, rank(pair[1], "2/3 0", **job)], "two processes are both rank 1")


def test_a_second_job_on_the_port_ends_only_itself(pair, rank):
    first = rank(pair[0], "0/3 0")
    all_refuse([rank(pair[1], "1/4 0")], "3 for rank 0 on alpha, but 4 for rank 1 on bravo")
    twins = [rank(pair[1], "1/3 0"), rank(pair[1], "1/3 0")]
    eventually(lambda: sum(twin.running for twin in twins) == 1, "one's refusal")
    loser, winner = sorted(twins, key=lambda twin: twin.running)
    all_refuse([loser], "two processes are both rank 1")
    first.prints("turned a process away", times=2)

    winner.signal(signal.SIGTERM)
    first.prints("rank 1 on bravo ended")
    rest = [rank(pair[1], f"{n}/3 {n - 1}") for n in (1, 2)]
    assert [lines(one) for one in (first, *rest)] == [["started"]] * 3


def test_a_rank_with_another_id_takes_no_place(pair, rank):
    first = rank(pair[0], "0/2 0", TORCHELASTIC_RUN_ID="a")
    other = rank(pair[1], "1/2 0", "--join-timeout=1.5", "true", TORCHELASTIC_RUN_ID="b")
    other.exits(REFUSED, "in use by another job")
    assert lines(rank(pair[1], "1/2 0", TORCHELASTIC_RUN_ID="a")) == lines(first) == ["started"]


def test_a_rank_that_cannot_run_tells_the_others(pair, rank):
    first, second = rank(pair[0], "0/2 0"), rank(pair[1], "1/2 0", "no-such-program")
    second.exits(127, "cannot run no-such-program")
    all_refuse([first], "rank 1 on bravo: cannot run no-such-program")


def test_waiting_is_explained_and_a_lost_rank_is_named(pair, rank):
    first, second = rank(pair[0], "0/4 0"), rank(pair[1], "1/4 0")
    astray = rank(pair[1], "2/4 0", "--join-timeout=6", "true", MASTER_ADDR="localhost")
    early = rank(pair[0], "1/2 0", MASTER_PORT="29501")
    first.prints("waiting for ranks 2-3 of 4")
    second.signal(signal.SIGKILL)
    first.prints("rank 1 on bravo ended, or was interrupted")
    astray.exits(REFUSED, "has waited 5 s for rank 0 at localhost, port 29500", "loopback here")
    assert "loopback" not in early.prints("has waited 5 s for rank 0 at alpha").stderr


def test_late_ranks_learn_of_a_refusal(pair, rank):
    """In one job the rank that cannot run runs the leader, and in the other it does not."""
    leader = rank(pair[0], "0/2 0", "no-such-program")
    follower = rank(pair[1], "1/2 0", "no-such-program", MASTER_PORT="29501")
    for early in (leader, follower):
        early.prints("cannot run no-such-program").prints("to tell the ranks that have not come")
    time.sleep(3.5)  # Beyond the time that is allowed to ranks that are merely slow to hear.
    late = [rank(pair[1], "1/2 0"), rank(pair[0], "0/2 0", MASTER_PORT="29501")]
    all_refuse(late, "cannot run no-such-program")
    assert leader.wait() == follower.wait() == 127


@pytest.mark.parametrize("flags", [(), ("--no-preflight",)])
def test_a_neighbours_way_to_the_first_rank_is_not_taken_for_the_network(pair, rank, flags):
    words = (*flags, *show("RANKWIRE_IFNAME RANKWIRE_ADDRESS"))
    ranks = [rank(pair[0], f"{n}/3 {n}", *words, MASTER_ADDR="172.17.0.1") for n in range(2)]
    ranks.append(rank(pair[1], "2/3 0", *words))
    assert [lines(one) for one in ranks] == [["ens3 10.20.0.1"]] * 2 + [["ens5 10.20.0.2"]]
    assert "warning" not in ranks[0].stderr


@pytest.mark.parametrize("other_host", [0, 1])
def test_mixed_backends_get_one_warning(pair, rank, other_host):
    first = rank(pair[0], "0/2 0", RANKWIRE_BACKEND="gloo")
    rank(pair[other_host], f"1/2 {1 - other_host}", RANKWIRE_BACKEND="nccl").exits(0)
    assert first.exits(0, "--backend").stderr.count("warning") == 1


def test_numbers_that_overrule_the_launchers_are_named_when_the_meeting_fails(host, rank):
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    alone = rank(host, "0/16 0", "--join-timeout=1", "true", MASTER_ADDR="localhost", **step)
    alone.exits(REFUSED, "ranks 1-15", "WORLD_SIZE is 16, but slurm started this as rank 0 of 2")


def test_a_busy_port_of_the_users_is_refused(pair, rank):
    listen(pair[0], 29500)
    all_refuse([rank(pair[0], "0/2 0")], "port 29500 on alpha is in use", "--master-port")


def task(host, rankwire, job, number, *words):
    env = {"SLURM_JOB_ID": job, "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NODELIST": "alpha,bravo"}
    env |= {"SLURM_PROCID": str(number), "SLURM_NODEID": str(number), "SLURM_LOCALID": "0"}
    return host.start(rankwire, "exec", *words, env=env)


def test_jobs_that_draw_the_same_port_keep_apart(pair, rankwire):
    rival = next(str(job) for job in range(2, 10**6) if port_of(str(job)) == port_of("1"))
    names = show("TORCHELASTIC_RUN_ID MASTER_PORT")
    waiting = task(pair[0], rankwire, "1", 0, *names)
    while f":{port_of('1')} " not in pair[0].start("ss", "-ltn").exits(0).stdout:
        assert waiting.running
    second = [task(host, rankwire, rival, n, *names) for n, host in enumerate(pair)]
    assert lines(second[0]) == lines(second[1])
    assert lines(task(pair[1], rankwire, "1", 1, *names)) == lines(waiting) != lines(second[0])


def test_sharing_a_device_must_be_asked_for(host, rank, machine):
    env = {"RANKWIRE_TOPOLOGY": machine(), "CUDA_VISIBLE_DEVICES": "2", "MASTER_ADDR": "localhost"}
    ranks = [rank(host, f"{n}/2 0", **env) for n in range(2)]
    all_refuse(ranks, "ranks 0-1 on solo would share one device, 0000:30:00.0")
    ranks = [rank(host, f"{n}/2 {n}", RANKWIRE_RANKS_PER_DEVICE="2", **env) for n in range(2)]
    assert [lines(one) for one in ranks] == [["started"]] * 2


def test_tasks_that_cannot_see_each_others_gpus_get_their_own_cores(host, rank, machine):
    words = ("--threads=auto", *show("RANKWIRE_DEVICE RANKWIRE_CPUS OMP_NUM_THREADS"))
    ranks = [
        rank(host, f"{n}/3 0", *words, RANKWIRE_TOPOLOGY=machine([n]), MASTER_ADDR="localhost")
        for n in range(3)
    ]
    assert [lines(one)[0] for one in ranks] == [
        "cuda:0 0-3,16-19 4",
        "cuda:0 4-7,20-23 4",
        "cuda:0 8-15,24-31 8",
    ]


def test_ranks_that_were_bound_apart_keep_their_cores(host, rank, machine):
    env = {"MASTER_ADDR": "localhost", "LOCAL_WORLD_SIZE": "4"}
    ranks = [
        rank(
            host,
            f"{n}/4 {n}",
            *show("RANKWIRE_CPUS"),
            RANKWIRE_TOPOLOGY=machine(allowed=cpus),
            **env,
        )
        for n, cpus in enumerate(["0-3", "4-7", "8-15", "8-15"])
    ]
    assert [lines(one)[0] for one in ranks] == ["0-3", "4-7", "8-11", "12-15"]


@pytest.mark.parametrize(("allowed", "is_far"), [("0-3", True), ("8-9", False)])
def test_a_rank_bound_far_from_its_device(host, rank, machine, allowed, is_far):
    env = {"MASTER_ADDR": "localhost", "RANKWIRE_TOPOLOGY": machine(allowed=allowed)}
    first = rank(host, "0/2 0", **env | {"RANKWIRE_TOPOLOGY": machine()})
    rank(host, "1/2 2", **env).exits(0)
    words = "rank 1 on solo may run only on CPUs 0-3, while its device is beside 8-15,24-31"
    assert (words in first.exits(0).stderr, "warning" in first.stderr) == (is_far, is_far)


def test_it_binds(host, rank):
    words = (
        "--bind=cores",
        "sh",
        "-c",
        "echo $RANKWIRE_CPUS; grep Cpus_allowed_list /proc/$$/status",
    )
    env = {"MASTER_ADDR": "localhost", "LOCAL_WORLD_SIZE": "2"}
    ranks = [rank(host, f"{n}/2 {n}", *words, **env) for n in range(2)]
    for planned, _, real in (one.exits(0).stdout.split() for one in ranks):
        assert planned == real


def test_under_run_or_itself_it_meets_nobody(host, rankwire):
    only_one = f"[ $RANK = 0 ] || exec {rankwire} exec {rankwire} exec printenv RANK".replace(
        "$", "$$"
    )
    job = host.start(rankwire, "run", "--nproc-per-node=2", "--no-python", "sh", "-c", only_one)
    assert lines(job) == ["1"]
    assert job.stderr.count("ranks on 1 host") == 1


def test_the_library_joins_once_and_can_be_interrupted(pair, rankwire, tmp_path):
    program, libraries = tmp_path / "join", Path(rankwire).parent / "lib"
    needs = subprocess.check_output(["ldd", rankwire], text=True)
    flags = [f"-I{HERE.parents[2]}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    flags += ["-lrankwire", *["-fsanitize=address,undefined"] * ("libasan" in needs)]
    subprocess.run(["cc", HERE / "join.c", "-o", program, *flags], check=True)

    env = {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "MASTER_ADDR": "alpha"}
    envs = [env | {"RANK": str(n)} for n in range(2)]
    for host, env in zip(pair, envs, strict=True):
        host.start(program, 3, env=env).exits(1, "interrupted while waiting")
    ranks = [host.start(program, env=env) for host, env in zip(pair, envs, strict=True)]
    assert lines(ranks[0]) == ["0 ens3 quiet", "0 ens3 summary"]
    assert lines(ranks[1]) == ["1 ens5 quiet"] * 2
    assert ranks[0].stderr == ranks[1].stderr == ""


def test_torchrun_keeps_its_store_across_restarts(pair, rankwire, python):
    flags = "--nnodes 2 --rdzv-backend c10d --rdzv-endpoint 10.20.0.1 --max-restarts 1 --no-python"
    script = (
        "echo $$TORCHELASTIC_USE_AGENT_STORE $$GLOO_SOCKET_IFNAME; [ -e again ] || ! touch again"
    )
    agents = [
        host.start(
            *(python, "-m", "torch.distributed.run", *flags.split()),
            *(f"--local-addr=10.20.0.{n + 1}", f"--rdzv-conf=is_host={int(n == 0)}"),
            *(rankwire, "exec", "sh", "-c", script),
        )
        for n, host in enumerate(pair)
    ]
    assert [lines(agent) for agent in agents] == [["True ens3"] * 2, ["True ens5"] * 2]
