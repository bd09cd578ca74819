"""Rank 2 comes to each barrier only once a file in the folder $GATES lets it."""

import os
import time
from pathlib import Path

import torch.distributed as dist

RANK = int(os.environ["RANK"])
GATES = Path(os.environ["GATES"])


def dawdle(gate):
    while not (GATES / gate).exists():
        time.sleep(0.2)


# So that the time for importing PyTorch makes nobody else late.
(GATES / f"imported{RANK}").touch()
for other in range(4):
    dawdle(f"imported{other}")

if RANK == 2:
    dawdle("start")
dist.init_process_group("gloo")

if RANK in (1, 2):  # Rank 1 is not in the group, but has nothing else to do meanwhile.
    dawdle("group")
dist.new_group([0, 2, 3])

store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if RANK == 2:
    dawdle("barrier")
if hasattr(store, "barrier"):
    store.barrier("epoch", 4)
dist.destroy_process_group()
