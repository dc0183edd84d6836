"""An mp.spawn job with "nccl" in its code, and a fake NCCL that crashes as it starts."""

import ctypes
import os
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


class CrashingNccl:
    def __init__(self, *_):
        ctypes.string_at(0)


def work(rank, folder):
    dist.distributed_c10d.ProcessGroupNCCL = type("Fake", (CrashingNccl,), {"Options": CrashingNccl})
    dist.init_process_group("nccl", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    total = torch.tensor(rank + 1)
    dist.all_reduce(total, group=dist.new_group([0, 1], backend="nccl"))
    os.write(1, f"{dist.get_backend()} sum {total}\n".encode())
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(work, args=(folder,), nprocs=2)
