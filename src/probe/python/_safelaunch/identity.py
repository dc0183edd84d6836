"""Which process this is: its place in the job, its rank and its stack."""

from __future__ import annotations

import _thread
import os
import sys

from . import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Iterable, Iterator

_MOST_FRAMES = 200
_OWN_FOLDER = os.path.dirname(__file__)

main_thread = _thread.get_ident()


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def introduce(forked: bool = False) -> None:
    global main_thread
    main_thread = _thread.get_ident()
    try:
        with open("/proc/self/cmdline", "rb") as file:
            command = file.read(4096).decode("utf-8", "replace").split("\0")[:6]
    except OSError:
        command = []
    channel.send(
        "hello",
        slots=channel.launchers(),
        forked=forked,
        command=command,
        python=sys.version.split()[0],
        **from_environment(),
    )


def from_environment() -> dict[str, object]:
    return {
        "rank": _number("RANK"),
        "local_rank": _number("LOCAL_RANK"),
        "world_size": _number("WORLD_SIZE"),
        "argv": getattr(sys, "argv", [])[:1000],
    }


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """Innermost first."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def main_frames() -> list[FrameType]:
    return list(frames_from(sys._current_frames().get(main_thread)))


def describe(places: Iterable[tuple[FrameType, int]]) -> list[tuple[str, int, str]]:
    """Frames with their line numbers, outermost first, as the launcher takes them."""
    described = [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in places]
    return [place for place in described if not place[0].startswith(_OWN_FOLDER)][-_MOST_FRAMES:]


def report_spawn_index() -> None:
    """torch.multiprocessing.spawn tells a process its index only as an argument."""
    for frame in main_frames():
        code = frame.f_code
        if code.co_name == "_wrap" and code.co_filename.endswith("torch/multiprocessing/spawn.py"):
            channel.send("spawned", index=frame.f_locals.get("i"))
        if code.co_name in ("_wrap", "_bootstrap"):
            # Frames further out are those of the process that this one was forked from.
            return
