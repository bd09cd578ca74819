"""`exec` and init() under torchrun, whose c10d jobs share no store with their ranks in 2.3."""

import pytest
from package.common import INSIDE, assert_joined

from .common import ALL_REDUCE, lines

pytestmark = [pytest.mark.slow, pytest.mark.releases]


@pytest.fixture(params=["static", "c10d"])
def torchrun(request, pair, python):
    def start(*words, env=None):
        common = python, "-m", "torch.distributed.run", "--nnodes=2", "--monitor-interval=0.1"
        common += f"--rdzv-backend={request.param}", "--rdzv-endpoint=10.20.0.1:29400"
        return [
            host.start(
                *(*common, f"--node-rank={node}", f"--local-addr=10.20.0.{node + 1}"),
                *(f"--rdzv-conf=is_host={int(node == 0)}", *words),
                env=env,
            )
            for node, host in enumerate(pair)
        ]

    return start


def test_exec(torchrun, rankwire, python):
    agents = torchrun("--no-python", rankwire, "exec", python, ALL_REDUCE)
    assert [lines(agent) for agent in agents] == [["SUM 0 alpha 0 3"], ["SUM 1 bravo 0 3"]]


def test_init(torchrun, package):
    assert_joined("torchrun", *torchrun(INSIDE / "join.py", env=package))


def test_init_ends_a_group_whose_thread_holds_the_last_tensor(host, rankwire, python, package):
    """Before PyTorch 2.8 that is a deadlock in destroy_process_group, for one job in three."""
    (host.folder / "end.py").write_text(
        "import rankwire, torch\n"
        "rankwire.init()\n"
        "for _ in range(3): torch.distributed.all_reduce(torch.ones(1 << 18))\n"
    )
    words = "run --standalone --nproc-per-node 2 --bind cores --preload end.py"
    for _ in range(6):
        host.start(rankwire, *words.split(), env=package | {"PYTHON_EXEC": python}).exits(0)
