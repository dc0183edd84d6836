"""A DDP job that resumes by itself. With --faults, each step has a fault that only one remedy cures."""

import argparse
import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist
from tiny_model import Training

parser = argparse.ArgumentParser()
for name in ("--micro_bsz", "--grad_accum", "--num_workers"):
    parser.add_argument(name, type=int)
parser.add_argument("--save_dir", type=Path)
parser.add_argument("--faults", action="store_true")
args = parser.parse_args()


def out_of_memory(unallocated):
    raise torch.cuda.OutOfMemoryError(
        "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 1 has a total capacity of 23.64 GiB of which "
        "310.00 MiB is free. Of the allocated memory 16.90 GiB is allocated by PyTorch, and "
        f"{unallocated} is reserved by PyTorch but unallocated."
    )


def inject(step, first_step):
    if step == 1 and "expandable_segments:True" not in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", ""):
        out_of_memory("6.10 GiB")
    if step == 2 and args.micro_bsz > 4:
        out_of_memory("12.00 MiB")
    if step == 3 and args.num_workers > 0:
        raise RuntimeError(
            "DataLoader worker (pid 7) is killed by signal: Bus error. "
            "It is possible that dataloader's workers are out of shared memory."
        )
    if step == 4 and os.environ.get("NCCL_IB_DISABLE") != "1":
        raise dist.DistBackendError(
            "NCCL error in: NCCLUtils.cpp:77, unhandled system error, NCCL version 2.21.5\n"
            "ncclSystemError: System call (e.g. socket, malloc) or external library call failed.\n"
            "Last error:\nCall to ibv_modify_qp failed with error Connection timed out"
        )
    if step == 5 and first_step < 5:
        os.kill(os.getpid(), signal.SIGKILL)
    if step == 6 and os.environ.get("CUDA_LAUNCH_BLOCKING") != "1":
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


dist.init_process_group("gloo")
rank = dist.get_rank()
training = Training(args.save_dir, 8, 2, 8)
for step in range(training.first_step, len(training.data)):
    if args.faults and rank == 1:
        inject(step, training.first_step)
    samples = training.data[step, rank]
    batches = torch.utils.data.DataLoader(samples, args.micro_bsz, num_workers=args.num_workers)
    training.step(batches, args.grad_accum)
    training.save(step + 1)
training.write_result()
dist.destroy_process_group()
