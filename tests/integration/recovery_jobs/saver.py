"""Takes 12 steps, and saves every third to one place. Its first attempt is killed.

Each finished save is noted in `saves.log` and copied to `.after-STEP`, and each start in `starts.log`.
"""

import argparse
import os
import pickle
import shutil
import signal
import subprocess
from pathlib import Path

import numpy
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--ckpt_path", type=Path, default=Path("out/state"))
parser.add_argument("--how", default="path")
parser.add_argument("--start", default="afresh")
parser.add_argument("--killed_after", type=int, help="the step")
parser.add_argument("--in_save", action="store_true", help="in the middle of that step's save")
args = parser.parse_args()
place = args.ckpt_path
is_first = not Path("starts.log").exists()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def write_half(file):
    os.truncate(file, file.stat().st_size // 2)
    die()


def save(state, is_fatal):
    file = place
    if args.how == "path":
        torch.save(state, place)
    elif args.how == "file-object":
        with open(place, "wb") as opened:
            torch.save(state, opened)
    elif args.how == "pickle":
        with open(place, "wb") as opened:
            pickle.dump(state, opened)
    elif args.how == "savez":
        file = place.with_suffix(".npz")
        numpy.savez(file, step=state["step"], weight=state["model"]["weight"])
    elif args.how == "numbered":
        file = place.with_name(f"{place.name}-{state['step']:02}.pt")
        torch.save(state, file)
    elif args.how == "distributed":
        torch.distributed.checkpoint.save(state, checkpoint_id=place, no_dist=True)
        file = place / "__0_0.distcp"
        if is_fatal:
            (place / ".metadata").unlink()
    elif args.how == "temporary-folder":
        file = place.with_name("tmp-state") / "all.pt"
        file.parent.mkdir(exist_ok=True)
        torch.save(state, file)
        if not is_fatal:
            shutil.rmtree(place, ignore_errors=True)
            file.parent.rename(place)
    if is_fatal:
        write_half(file)


def load(state):
    """Returns `state` where there is nothing to load."""
    if args.how == "numbered":
        for file in sorted(place.parent.glob(f"{place.name}-*.pt"), reverse=True):
            try:
                return torch.load(file)
            except (OSError, RuntimeError):
                continue
    elif args.how == "savez" and place.with_suffix(".npz").exists():
        arrays = numpy.load(place.with_suffix(".npz"))
        return {"step": int(arrays["step"]), "model": {"weight": torch.tensor(arrays["weight"])}}
    elif not place.exists():
        pass
    elif args.how == "pickle":
        return pickle.loads(place.read_bytes())
    elif args.how == "distributed":
        torch.distributed.checkpoint.load(state, checkpoint_id=place, no_dist=True)
    else:
        return torch.load(place / "all.pt" if place.is_dir() else place)
    return state


if args.how == "distributed":
    import torch.distributed.checkpoint

torch.manual_seed(0)
data = torch.randn(12, 4, 3)
model = torch.nn.Linear(3, 1, bias=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
state = {"step": 0, "model": model.state_dict()}
if args.start == "pretrained":
    model.load_state_dict(torch.load("pretrained.pt"))
elif args.start == "clears":
    shutil.rmtree(place.parent, ignore_errors=True)
elif args.start == "clears-by-shell":
    subprocess.run(["rm", "-rf", place.parent], check=True)
elif args.start == "resumes":
    state = load(state)
    model.load_state_dict(state["model"])
place.parent.mkdir(exist_ok=True)
with open("starts.log", "a") as starts:
    print(state["step"], file=starts)

with open(place.with_name("train.log"), "w") as log:
    for step in range(state["step"] + 1, 13):
        model(data[step - 1]).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        print("step", step, file=log, flush=True)
        is_fatal = is_first and step == args.killed_after
        if step % 3 == 0:
            save({"step": step, "model": model.state_dict()}, is_fatal and args.in_save)
            with open("saves.log", "a") as saves:
                print(step, file=saves)
            subprocess.run(["cp", "-rT", place.parent, f".after-{step}"], check=True)
        if is_fatal:
            die()
print("weights", model.weight.tolist())
