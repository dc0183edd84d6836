"""What the probe costs inside a worker."""

from __future__ import annotations

from pathlib import Path

from rig import JOBS, Comparison, Launcher, Rig


def _printed_by(launcher: Launcher, *words: object) -> float:
    with open("printed", "wb") as printed:
        launcher.run(1, *words, stdout=printed)
    return float(Path("printed").read_text())


def forks(rig: Rig) -> None:
    launchers = [rig.safelaunch.plus("--no-probe"), rig.safelaunch]
    rounds = [[_printed_by(launcher, JOBS / "forking.py") for launcher in launchers] for _ in range(7)]
    rows = Comparison("`os.fork()`, exit and wait", "µs")
    for launcher, times in zip(launchers, zip(*rounds)):
        rows.add(launcher.name, times)
