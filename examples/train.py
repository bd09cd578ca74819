"""Data-parallel training in plain PyTorch. It runs unchanged under torchrun and rankwire run.

A small network learns a fixed random function. With --checkpoint, on storage that every host can
read, a restarted job goes on where the last one stopped.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FEATURES = 32
BATCH = 64
BACKENDS = {"cuda": "nccl", "xpu": "xccl"}  # To PyTorch, AMD's GPUs are "cuda" too.


def join_job(on_cpu: bool) -> torch.device:
    kinds = [kind for kind in BACKENDS if not on_cpu and getattr(torch, kind).is_available()]
    if not kinds:
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device(kinds[0], int(os.environ["LOCAL_RANK"]))
    getattr(torch, device.type).set_device(device)
    dist.init_process_group(BACKENDS[device.type], device_id=device)
    return device


def report(text: str) -> None:
    if dist.get_rank() == 0:
        print(text)


def resume(model: nn.Module, checkpoint: Path | None) -> int:
    if not checkpoint or not checkpoint.exists():
        return 0
    saved = torch.load(checkpoint, map_location="cpu")
    model.load_state_dict(saved["model"])
    report(f"resumed after step {saved['step']}")
    return int(saved["step"])


def save(model: nn.Module, step: int, checkpoint: Path) -> None:
    """By renaming, so that a crash cannot leave half a checkpoint."""
    draft = checkpoint.with_suffix(".draft")
    torch.save({"model": model.state_dict(), "step": step}, draft)
    draft.replace(checkpoint)


def train(model: nn.Module, device: torch.device, steps: int, checkpoint: Path | None) -> None:
    truth = torch.randn(FEATURES, 1, generator=torch.Generator().manual_seed(0)).to(device)
    done = resume(model, checkpoint)
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(parallel.parameters(), lr=0.01)
    ranks = dist.get_world_size()
    for step in range(done + 1, steps + 1):
        torch.manual_seed(step * ranks + dist.get_rank())  # Each rank has data of its own.
        inputs = torch.randn(BATCH, FEATURES, device=device)
        loss = nn.functional.mse_loss(parallel(inputs), inputs @ truth)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == 1 or step % 20 == 0:
            if checkpoint and dist.get_rank() == 0:
                save(model, step, checkpoint)
            report(f"step {step:3}  loss {loss.item():8.4f}  on {ranks} ranks")


def gather_weights(model: nn.Module) -> tuple[torch.Tensor, list[torch.Tensor]]:
    own = nn.utils.parameters_to_vector(model.parameters()).detach()
    everyones = [torch.empty_like(own) for _ in range(dist.get_world_size())]
    dist.all_gather(everyones, own)
    return own, everyones


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--cpu", action="store_true", help="leave any accelerators alone")
    args = parser.parse_args()

    device = join_job(args.cpu)
    model = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, 1)).to(device)
    train(model, device, args.steps, args.checkpoint)
    # Kept to the end: PyTorch 2.3 can hang in destroy_process_group if they have just been freed.
    own, everyones = gather_weights(model)
    if not all(torch.equal(own, theirs) for theirs in everyones):
        raise SystemExit("the ranks' weights differ")
    report(f"weights are equal on all {dist.get_world_size()} ranks")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
