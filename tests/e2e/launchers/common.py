import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
ALL_REDUCE = HERE / "all_reduce.py"
EXAMPLES = HERE.parents[2] / "examples"
REFUSED = 125
PROVEN = "network 10.20.0.0/24 (alpha ens3, bravo ens5), proven in"


def show(names):
    """A program that prints these variables on a line."""
    return "sh", "-c", "echo " + " ".join(f"${name}" for name in names.split())


def shell(script):
    """The words that make `rankwire run` run this script."""
    return "--no-python", "sh", "-c", script.replace("$", "$$")


def listen(host, port):
    """A program that takes connections at this port, and says nothing."""
    script = (
        f"import socket as s, time; l = s.create_server(('', {port})); print('up'); time.sleep(99)"
    )
    return host.start(sys.executable, "-uc", script).prints("up")


def port_of(job):
    """The first of the ports that follow from a job's id."""
    value = 0xCBF29CE484222325
    for byte in job.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return 20000 + value % 9000


def lines(process):
    return sorted(process.exits(0).stdout.splitlines())


def assert_summed(process, places):
    """`places` has each rank's host and LOCAL_RANK, as in "alpha 0"."""
    total = sum(range(len(places) + 1))
    sums = [line for line in lines(process) if line.startswith("SUM")]
    assert sums == [f"SUM {rank} {place} {total}" for rank, place in enumerate(places)]
    assert process.stderr.count(PROVEN) == 1, process.stderr


def assert_jobs_keep_apart(start, rank_variable, gate):
    """`start(prelude)` starts two ranks that run the prelude, meet and print their run's id. One
    job's rank 0 and another's rank 1 are let in first, and given time to find each other."""

    def job(early):
        wait = f"until [ ${rank_variable} = {early} -o -e {gate} ]; do sleep .05; done"
        return start(f"echo here >&2; {wait}").prints("here", times=2)

    jobs = [job(0), job(1)]
    time.sleep(0.5)
    gate.touch()
    first, second = (set(lines(job)) for job in jobs)
    assert len(first) == len(second) == 1
    assert first != second
