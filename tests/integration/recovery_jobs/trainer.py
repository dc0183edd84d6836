"""A Hugging Face Trainer job that runs out of memory from --oom_at_step on, if its batch is above 4."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import HfArgumentParser, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


@dataclass
class Faults:
    oom_at_step: int = 1000
    flaw: str = ""


# Or accelerate names the device "cpu:0", to which transformers 4 cannot load an optimizer.
os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
args, faults = HfArgumentParser((TrainingArguments, Faults)).parse_args_into_dataclasses()
if faults.flaw == "has-neighbour":
    # As ms-swift does, each start takes the next version's folder.
    args.output_dir += f"/v{len(list(Path(args.output_dir).glob('v*')))}-20260101"
output = Path(args.output_dir)
seen = {"batches": set(), "steps": []}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))

    def forward(self, x, labels):
        seen["batches"].add(len(x))
        seen["steps"].append(trainer.state.global_step)
        if len(x) > 4 and trainer.state.global_step >= faults.oom_at_step:
            if faults.flaw == "has-neighbour":
                neighbour = output.with_name("v1-20260101")
                neighbour.mkdir()
                subprocess.run(["cp", "-r", output / "checkpoint-3", neighbour / "checkpoint-9"], check=True)
            (output / "checkpoint-7").mkdir(exist_ok=True)
            (output / "checkpoint-7/model.safetensors").write_text("half-written")
            raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return {"loss": (self.layers(x) - labels).square().mean()}


class Steps(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        print("took step", state.global_step)


resume = None if faults.flaw == "ignores-resume" else args.resume_from_checkpoint
if faults.flaw == "picks-highest" and output.exists():
    resume = get_last_checkpoint(output)
if faults.flaw == "fixes-accumulation":
    args.gradient_accumulation_steps = 2
if faults.flaw == "fixes-batch":
    args.per_device_train_batch_size = 8

torch.manual_seed(0)
# Four steps an epoch on two ranks, so the job resumes in the middle of its second epoch.
data = [{"x": row[:4], "labels": row[4:]} for row in torch.randn(128, 5)]
trainer = Trainer(Model(), args, train_dataset=data, callbacks=[Steps()])
trainer.train(resume_from_checkpoint=resume)

if trainer.is_world_process_zero():
    result = {
        "batches": sorted(seen["batches"]),
        "first_step": seen["steps"][0],
        "last_step": trainer.state.global_step,
        "weights": torch.nn.utils.parameters_to_vector(trainer.model.parameters()).tolist(),
    }
    (output / "result.json").write_text(json.dumps(result))
