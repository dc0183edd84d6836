"""A job that fails on a real GPU in the way that its first argument names."""

import argparse
import os
import time

import torch


def out_of_memory(batch):
    """A batch of 8 needs 120 % of the free memory, and one of 4 needs 60 %."""
    free, _ = torch.cuda.mem_get_info()
    torch.empty(int(free * 0.15 * batch), dtype=torch.uint8, device="cuda").fill_(1)


def illegal_access():
    class WildPointer:
        __cuda_array_interface__ = None

    # A view that starts in real memory, and claims to be a terabyte long.
    real = torch.zeros(1, device="cuda")
    wild = WildPointer()
    wild.__cuda_array_interface__ = {**real.__cuda_array_interface__, "shape": (1 << 38,)}
    torch.as_tensor(wild, device="cuda")[-1024:].fill_(1)


def device_assert():
    torch.nn.functional.embedding(torch.tensor([10], device="cuda"), torch.zeros(4, 4, device="cuda"))


parser = argparse.ArgumentParser()
parser.add_argument("fault")
parser.add_argument("--per_device_train_batch_size", type=int, default=1)
parser.add_argument("--gradient_accumulation_steps", type=int, default=1)
arguments = parser.parse_args()

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.ones(1, device="cuda").item()
time.sleep(15)  # Longer than the longest gap between two of the launcher's readings.
if arguments.fault == "oom":
    out_of_memory(arguments.per_device_train_batch_size)
elif arguments.fault == "illegal-access":
    illegal_access()
elif arguments.fault == "device-assert":
    device_assert()
torch.cuda.synchronize()
print("finished with", arguments.per_device_train_batch_size, "x", arguments.gradient_accumulation_steps)
