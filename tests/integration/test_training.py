"""Real training reaches the same weights under both launchers."""

import sys
from pathlib import Path

import pytest
from harness import BINARY, ROOT

pytestmark = pytest.mark.torch

LAUNCHERS = {"torchrun": [sys.executable, "-m", "torch.distributed.run"], "safelaunch": [BINARY]}
ON_CPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_plain_ddp_in_two_jobs_at_once(box):
    jobs = {}
    for name, program in LAUNCHERS.items():
        (box.path / name).mkdir()
        arguments = ["--nproc-per-node", 2, ROOT / "examples/train.py", "--save", f"{name}/weights.pt"]
        jobs[name] = box.start(*arguments, program=program, env=ON_CPU)
    results = {name: box.finish(job) for name, job in jobs.items()}
    assert [result.returncode for result in results.values()] == [0, 0], results
    losses = [float(line.split()[-1]) for line in results["safelaunch"].stdout.splitlines() if "loss" in line]
    assert losses[-1] < losses[0] / 4
    assert (box.path / "safelaunch/weights.pt").read_bytes() == (
        box.path / "torchrun/weights.pt"
    ).read_bytes()


@pytest.mark.parametrize("framework", ["trainer", "accelerate", "lightning"])
def test_frameworks(box, framework):
    script = Path(__file__).parent / "jobs/frameworks.py"
    for name, program in LAUNCHERS.items():
        result = box.run("--nproc-per-node", 2, script, framework, name, program=program, env=ON_CPU)
        assert result.returncode == 0, result.stderr
    weights = {(box.path / f"{name}{rank}").read_text() for name in LAUNCHERS for rank in range(2)}
    assert len(weights) == 1


@pytest.mark.extended
def test_the_example_on_eight_ranks(box):
    example = ["--nproc", 8, "--", "python", ROOT / "examples/train.py"]
    healthy = box.run("--run-dir", "healthy", *example, env=ON_CPU)
    assert healthy.returncode == 0 and "step 50" in healthy.stdout and "safelaunch" not in healthy.stderr
    crashed = box.run("--run-dir", "crashed", *example, "--fault", "segfault", "--fault-rank", 5, env=ON_CPU)
    verdict = crashed.stderr[crashed.stderr.rindex("\nsafelaunch: ") :]
    assert crashed.returncode == 1 and "rank 5" in verdict and "SIGSEGV" in verdict
