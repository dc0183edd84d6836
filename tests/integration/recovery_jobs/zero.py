"""A DeepSpeed job with ZeRO 2, whose last rank is killed in step 7 of its first attempt."""

import os
import signal
import sys
from pathlib import Path

import deepspeed
import torch

is_first = not Path("failed.log").exists()
torch.manual_seed(0)
model = torch.nn.Linear(3, 1)
# Two groups, since ZeRO calls the optimizer once for each.
optimizer = torch.optim.Adam([{"params": [model.weight]}, {"params": [model.bias]}], lr=0.05)
config = {
    "train_micro_batch_size_per_gpu": 2,
    "gradient_accumulation_steps": 2,
    "zero_optimization": {"stage": 2},
}
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config, dist_init_required=True)
if "--resumes" in sys.argv:
    engine.load_checkpoint("out")
data = torch.randn(40, 3)
for batch in torch.utils.data.DataLoader(data, 2, sampler=range(4 * engine.global_steps, 40)):
    if is_first and engine.global_steps == 6 and engine.global_rank == engine.world_size - 1:
        Path("failed.log").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    engine.backward(engine(batch).square().mean())
    is_step = engine.is_gradient_accumulation_boundary()
    engine.step()
    if is_step and engine.global_steps % 4 == 0:
        engine.save_checkpoint("out")
