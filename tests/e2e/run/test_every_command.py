"""What holds for every command: its output arrives or it fails, and any environment will do."""

import resource
import subprocess

import pytest

from .common import REFUSED, shell

COMMANDS = "run", "exec", "serve", "plan", "whoami", "topo", "doctor", "status", "selftest"
PRINTING = [
    *("--help", "--version", "--print-completion bash", "--complete s", "--complete run --n"),
    *("--print-manual", "--print-flags"),
    *(f"{command} --help" for command in COMMANDS),
    *("plan", "plan --json --nnodes 99", "whoami", "topo --json", "doctor", "status"),
]


@pytest.mark.parametrize(
    ("redirection", "cause"),
    [(">/dev/full", "No space left"), (">&-", "Bad file"), ("1</dev/null", "Bad file")],
)
def test_output_that_is_lost_is_an_error(run, host, rankwire, redirection, cause):
    run(host, "", *shell("echo up; sleep 600")).prints("up")
    for words in PRINTING:
        failed = host.start("sh", "-c", f'"$0" {words} {redirection}', rankwire)
        failed.exits(REFUSED, f"rankwire: cannot write to standard output: {cause}")


@pytest.mark.parametrize("words", ["run --no-python true", "exec true"])
@pytest.mark.parametrize("redirection", [">/dev/full", "<&- >&- 2>&-"])
def test_a_command_that_prints_nothing_needs_no_output(host, rankwire, words, redirection):
    host.start("sh", "-c", f'"$0" {words} {redirection}', rankwire).exits(0)


@pytest.mark.parametrize("words", ["run --no-python true", "exec true", "plan", "whoami"])
@pytest.mark.parametrize("from_outer_rankwire", [False, True])
def test_as_many_variables_as_kubernetes_gives(host, rankwire, words, from_outer_rankwire):
    """Comparing each name with every other takes several times the limit; hashing, a tenth."""

    def limit():
        resource.setrlimit(resource.RLIMIT_CPU, (4, 4))
        resource.setrlimit(resource.RLIMIT_STACK, (32 << 20, 32 << 20))  # room for the variables

    env = host.env | {f"SERVICE_{n}_PORT": "80" for n in range(80_000)}
    if from_outer_rankwire:
        env["RANKWIRE_EXPORTED"] = ",".join(f"SERVICE_{n}:00000000" for n in range(5000))
    command = host.command(rankwire, *words.split())
    subprocess.run(command, env=env, preexec_fn=limit, check=True, capture_output=True, timeout=120)


def test_a_join_timeout_of_zero(run, host):
    assert run(host, "--join-timeout 0 --no-python echo ran").exits(0).stdout == "ran\n"
    run(host, "--nnodes 2 --join-timeout 0 --no-python true").exits(125, "gave up after 0 s")


def test_srun_stands_in_for_an_empty_flag_before_it_is_refused(host, rankwire):
    """As from --node-rank "$UNSET"."""
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NODELIST": "localhost,other"}
    step |= {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_TASKS_PER_NODE": "1(x2)"}
    step |= {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
    words = "run --node-rank= --master-port= --join-timeout 0 --no-python true"
    host.start(rankwire, *words.split()).exits(2, "--node-rank is '', but must be")
    host.start(rankwire, *words.split(), env=step).exits(REFUSED, "waiting for node rank 1")
