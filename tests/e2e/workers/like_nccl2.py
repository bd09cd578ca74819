"""A group of all ranks that reduces over Gloo, but that PyTorch records under nccl2's name."""

import torch.distributed as dist
from torch._C._distributed_c10d import Backend


class LikeNccl2(Backend):
    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self.gloo = dist.ProcessGroupGloo(store, rank, size, timeout)

    def getBackendName(self):
        return "nccl2"

    def allreduce(self, tensors, options):
        return self.gloo.allreduce(tensors, options)


dist.Backend.register_backend("like_nccl2", LikeNccl2, devices=["cpu"])
group = dist.new_group(backend="like_nccl2")
