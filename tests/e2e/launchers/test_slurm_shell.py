"""Commands that are typed into the shell of a real Slurm step, through a real terminal."""

import subprocess

import pytest
from lab import eventually

from .common import lines, show

NUMBERS = "sh -c 'echo GOT $RANK/$WORLD_SIZE'"


def in_terminal(slurm, command, typed=""):
    """The lines that begin with GOT. `script` lends the command a terminal."""
    job = slurm.start("script", "-qec", command, "/dev/null", stdin=subprocess.PIPE)
    with job.popen.stdin as keyboard:
        keyboard.write(typed.encode())
        keyboard.flush()
        job.wait()
    return sorted(line[4:] for line in job.stdout.splitlines() if line.startswith("GOT "))


@pytest.mark.parametrize(
    "shell",
    [
        "srun -N2 --ntasks-per-node=2 --pty bash --norc --noediting",
        "srun -N2 --ntasks-per-node=1 --mpi=pmi2 --pty sh",
        "srun -n2 --mpi=pmix --pty timeout --foreground 100 sh",
        "salloc -N2 --ntasks-per-node=2 srun --interactive --preserve-env --pty sh",
    ],
)
def test_the_shell_is_no_task_but_a_step_from_it_has_tasks(slurm, rankwire, shell):
    commands = [
        "echo",
        f"{rankwire} run --nproc-per-node 3 --no-python {NUMBERS.replace('$', '$$')}",
        f"{rankwire} exec --join-timeout 5 {NUMBERS}",
        f"echo GOT $({rankwire} whoami | grep launcher)",
        f"srun --overlap --mpi=none -n2 {rankwire} exec --join-timeout 20 {NUMBERS} </dev/null",
        "exit\n",
    ]
    got = in_terminal(slurm, shell, "; ".join(commands))
    assert got == ["0/1", "0/2", "0/3", "1/2", "1/3", "2/3", "launcher none"]


@pytest.mark.parametrize("wrapper", ["perl retitle.pl", """bash --norc -ic '"$@"; true' bash"""])
def test_a_task_is_not_taken_for_the_shell_that_its_step_came_from(slurm, rankwire, wrapper):
    (slurm.folder / "retitle.pl").write_text("$0 = 'x' x 9999; system @ARGV")
    step = f"srun --overlap --mpi=none -n2 {wrapper} {rankwire} exec --join-timeout 20 {NUMBERS}"
    got = in_terminal(slurm, "srun -N2 --pty sh", f"echo; {step} </dev/null; exit\n")
    assert got == ["0/2", "1/2"]


def test_a_shell_that_is_given_a_command_is_a_task(slurm, rankwire):
    (slurm.folder / "task").write_text(f"{rankwire} exec --join-timeout 20 {NUMBERS}")
    assert in_terminal(slurm, "srun -N2 --pty bash --norc -ic '. ./task; true'") == ["0/2"]


def test_a_program_that_is_given_a_terminal_is_still_a_task(slurm, rankwire):
    command = f"srun -N2 --pty {rankwire} exec --join-timeout 20 {NUMBERS}"
    assert in_terminal(slurm, command) == ["0/2"]


def test_a_batch_script_that_a_task_submitted_is_no_task(slurm, rankwire):
    """It inherits the variables of that task's step."""
    script = f"{rankwire} run --no-python printenv WORLD_SIZE; {rankwire} exec printenv WORLD_SIZE"
    (slurm.folder / "job.sh").write_text(f"#!/bin/sh\n{script}; touch over")
    submit = "[ $SLURM_PROCID = 0 ] || sbatch -n1 -o out -e err job.sh"
    slurm.start("srun", "-n2", "sh", "-c", submit).exits(0)
    eventually((slurm.folder / "over").exists, "the script's end", 20)
    assert (slurm.folder / "out").read_text() == "1\n1\n", (slurm.folder / "err").read_text()


def test_crays_plugin_does_not_hide_the_step(slurm, rankwire):
    srun = ("srun", "-N2", "--mpi=cray_shasta", rankwire)
    assert lines(slurm.start(*srun, "exec", *show("RANK WORLD_SIZE"))) == ["0 2", "1 2"]
    assert lines(slurm.start(*srun, "run", "--no-python", "printenv", "WORLD_SIZE")) == ["2", "2"]
