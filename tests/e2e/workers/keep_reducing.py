"""Trains over Gloo, a step at a time, until rank 0 sees the file that is named."""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
print("training", flush=True)
is_over = torch.zeros(1)
while not is_over:
    optimizer.zero_grad()
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    time.sleep(0.2)
    is_over[0] = Path(sys.argv[1]).exists()
    dist.broadcast(is_over, 0)
dist.destroy_process_group()
print("trained", flush=True)
