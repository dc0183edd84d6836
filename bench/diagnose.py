#!/usr/bin/env python3
"""Measures the speed and memory of `safelaunch diagnose` on generated logs, or on a folder's, repeated."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def training_lines(count: int) -> bytes:
    return "".join(
        f"3: [rank{step % 8}]: [2030-01-02 03:04:05,678] [INFO] iteration {step}/90000 | lm loss: "
        f"{2 / (step + 1):.6E} | learning rate: 3.0E-04 | grad norm: 0.731 | tokens per second: 41877\n"
        for step in range(count)
    ).encode()


def shapes(folder: Path | None) -> dict[str, bytes]:
    failures = b"".join(log.read_bytes() for log in sorted((ROOT / "tests/logs").iterdir()))
    survived = b"WARNING: CUDA out of memory. Tried to allocate 3.00 GiB; skipping\n"
    blocks = {
        "training": training_lines(5000),
        "training, in colour": training_lines(5000).replace(b"[INFO]", b"\x1b[32m[INFO]\x1b[0m"),
        "training, an error each 50 steps": training_lines(50) + survived,
        "one endless line": training_lines(5000).replace(b"\n", b" "),
        "nothing but failures": failures,
    }
    if folder:
        blocks[str(folder)] = b"".join(log.read_bytes() for log in sorted(folder.glob("*.log")))
    return blocks


def measure(binary: Path, log: str) -> tuple[float, float]:
    """CPU seconds, and the peak of resident memory in MB, which Linux puts at no less than this script's."""
    with subprocess.Popen([binary, "diagnose", log], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"diagnose failed with wait status {status}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--binary", type=Path, default=ROOT / "build/bin/safelaunch")
    parser.add_argument("--megabytes", type=int, default=200)
    options = parser.parse_args()
    for name, block in shapes(options.folder).items():
        with tempfile.NamedTemporaryFile() as log:
            while log.tell() < options.megabytes * 10**6:
                log.write(block)
            log.flush()
            seconds, memory = min(measure(options.binary, log.name) for _ in range(3))
            print(f"{name:36} {log.tell() / 1e6 / seconds:6.0f} MB/s of CPU  {memory:4.0f} MB", flush=True)


if __name__ == "__main__":
    main()
