"""A DDP job for any number of ranks, which resumes by itself and saves a checkpoint on SIGTERM."""

import argparse
import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
from tiny_model import Training

parser = argparse.ArgumentParser()
parser.add_argument("--micro_bsz", type=int)
parser.add_argument("--grad_accum", type=int)
parser.add_argument("--save_dir", type=Path)
parser.add_argument("--fits", type=int, default=1000, help="a larger batch runs out of memory")
parser.add_argument("--bad_node", help="its GPU fails at step 3")
parser.add_argument("--wait_at", type=int, help="unless it resumed there, waits at this step for SIGTERM")
args = parser.parse_args()

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
assert args.micro_bsz * args.grad_accum * world == 8, "the global batch has changed"
training = Training(args.save_dir, 6, 8)
first_step = training.first_step
for step in range(first_step, len(training.data)):
    if rank == world - 1 and args.micro_bsz > args.fits:
        raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
    if step == 3 and args.bad_node and os.environ.get("SLURMD_NODENAME") == args.bad_node:
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    if step == args.wait_at != first_step:
        stopped = []
        signal.signal(signal.SIGTERM, lambda *_, stopped=stopped: stopped.append(True))
        Path(f"waiting-{rank}").write_text("yes")
        while not stopped:
            time.sleep(0.01)
        training.save(step)
        raise SystemExit(1)
    training.step(training.data[step].chunk(world)[rank].split(args.micro_bsz), args.grad_accum)
    if step == 1:
        training.save(step + 1)
training.write_result(first_step=first_step, batch_size=args.micro_bsz, world=world)
dist.destroy_process_group()
