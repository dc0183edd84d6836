#!/usr/bin/env python3
"""Measures what launching and watching cost, and how soon a hang is named. Run it on an idle machine."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

import psutil

ROOT = Path(__file__).resolve().parents[1]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]

# Slow steps, so that eight ranks leave the cores free.
IDLING_JOB = """
import os, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
open(f"ready{dist.get_rank()}", "w").close()
while True:
    dist.all_reduce(torch.ones(1))
    time.sleep(0.5)
"""

STEPPING_JOB = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
tensor = torch.ones(16)
for steps in (1000, 20000):
    start = time.perf_counter()
    for _ in range(steps):
        dist.all_reduce(tensor, op=dist.ReduceOp.MAX)
if dist.get_rank() == 0:
    print("step", (time.perf_counter() - start) / steps)
dist.destroy_process_group()
"""


def seconds_to_run(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def own_processes(launcher: subprocess.Popen[bytes]) -> list[psutil.Process]:
    front = psutil.Process(launcher.pid)
    return [front, *(child for child in front.children() if child.name() == "sl-supervisor")]


def launch(binary: str) -> None:
    for name, program, runs in (("safelaunch", [binary], 50), ("torchrun", TORCHRUN, 3)):
        eight = [*program, "--nproc-per-node", "8", "--no-python"]
        median = statistics.median(seconds_to_run([*eight, "true"]) for _ in range(runs))
        with subprocess.Popen(
            [*eight, "sh", "-c", "echo up; cat"], stdin=PIPE, stdout=PIPE, stderr=DEVNULL
        ) as launcher:
            assert launcher.stdout
            for _ in range(8):
                launcher.stdout.readline()
            memory = sum(process.memory_full_info().pss for process in own_processes(launcher))
        print(f"{name}: 8 x true in {median * 1000:.0f} ms; {memory / 1e6:.1f} MB (PSS) with 8 ranks")


def flood(binary: str) -> None:
    script = "head -c 1000000000 /dev/zero; grep VmHWM /proc/$PPID/status >&2"
    result = subprocess.run([binary, "--", "sh", "-c", script], stdout=DEVNULL, stderr=PIPE, check=True)
    print(f"a line of 1 GB: the supervisor peaks at {int(result.stderr.split()[1]) / 1000:.0f} MB (RSS)")


def cpu_seconds_of_watching(launcher: subprocess.Popen[bytes]) -> float:
    """The supervisor's threads, and in each rank the one thread that blocks every signal: the probe's."""
    supervisor = own_processes(launcher)[1]
    tasks = list(Path(f"/proc/{supervisor.pid}/task").iterdir())
    for rank in supervisor.children():
        threads = Path(f"/proc/{rank.pid}/task").iterdir()
        (probe,) = (thread for thread in threads if "SigBlk:\tff" in (thread / "status").read_text())
        tasks.append(probe)
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def watching(binary: str) -> None:
    for flags in ([], ["--hang-timeout", "20m"]):
        with subprocess.Popen(
            [binary, "--nproc", "8", *flags, "--", sys.executable, "-c", IDLING_JOB], stderr=DEVNULL
        ) as job:
            while len(ready := list(Path().glob("ready*"))) < 8:
                time.sleep(0.1)
            before = cpu_seconds_of_watching(job)
            time.sleep(30)
            share = (cpu_seconds_of_watching(job) - before) / 30
            job.terminate()
        for file in ready:
            file.unlink()
        print(f"watching 8 ranks {' '.join(flags) or 'by default'}: {share:.3%} of one core")


def steps(binary: str) -> None:
    ways = {"probe and --hang-timeout 6": ["--hang-timeout", "6"], "--no-probe": ["--no-probe"]}
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(5):
        for name, flags in ways.items():
            output = subprocess.check_output(
                [binary, "--nproc", "2", *flags, "--", sys.executable, "-c", STEPPING_JOB]
            )
            times[name].append(float(output.split()[-1]) * 1e6)
    for name, runs in times.items():
        spread = f"{min(runs):.0f} to {max(runs):.0f}"
        print(f"a small all_reduce with {name}: {statistics.median(runs):.0f} us ({spread})")


def hangs(binary: str) -> None:
    job = [sys.executable, str(ROOT / "tests/integration/jobs/stalls.py")]
    for way in ("sleep", "gil", "stop", "mismatch", "loader", "wrapped"):
        command = ["--", *job, "sleep"] if way == "wrapped" else ["--nproc", "3", "--", *job, way]
        subprocess.run([binary, "--run-dir", way, "--hang-timeout", "6", *command], capture_output=True)
        late = time.time() - float(Path("stalled").read_text()) - 6
        diagnosis = json.loads(Path(way, "report.json").read_text())["diagnosis"]
        print(f"{way}: {diagnosis['cause']} of rank {diagnosis['rank']}, {late:.1f} s after the timeout")


def main() -> None:
    measures = {measure.__name__: measure for measure in (launch, flood, watching, steps, hangs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "build/bin/safelaunch")
    parser.add_argument("--only", choices=measures, action="append")
    arguments = parser.parse_args()
    binary = str(arguments.binary.resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in arguments.only or measures:
            measures[name](binary)


if __name__ == "__main__":
    main()
