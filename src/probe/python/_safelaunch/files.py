"""Tells the launcher of each file that the script writes, moves or removes, whatever it does that with.

After a relaunch it asks first, until the script has loaded the checkpoint that it must not destroy.
The launcher decides what is a checkpoint, in src/policy/save_log.cpp, and what is allowed, in guard.cpp.
"""

from __future__ import annotations

import os
import sys

from . import channel, hooks, identity, native, record, relaunch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# Jobs write these by the thousand. The launcher has the full list of what is no checkpoint.
_BULK_ENDINGS = (".png", ".jpg", ".jpeg", ".wav", ".lock", ".py")
_BULK_FOLDERS = ("/__pycache__/", "/torchinductor_", "/.triton/", "/_safelaunch")
_REPORTS = (".log", ".txt", ".csv", ".json", ".jsonl", ".yaml")
_NO_FILES = ("/proc/", "/sys/", "/dev/null", "/dev/tty", "/dev/pts/", "/dev/std", "/dev/nvidia")

# The launcher that guards checkpoints, until it has said that all is free.
_guard = ""
# The device and inode of each file that counts as loading the checkpoint.
_to_load: set[str] = set()
# Inside a loader that we wrap, only its success counts as loading.
loading = 0
# Set by the step clock: a last check before state is saved, and the step that a relaunch has resumed at.
before_saving: Callable[[], None] | None = None
resumed_at: Callable[[int | None], None] | None = None
# A save that goes on in the background holds the state of the step at which it began.
background_step: tuple[int | None, bool] | None = None


def real_path(path: Any, folder_fd: object = None, follow: bool = True) -> str:
    name = os.fsdecode(path)
    if isinstance(folder_fd, int) and folder_fd >= 0:
        name = os.path.join(f"/proc/self/fd/{folder_fd}", name)
    if follow:
        return os.path.realpath(name)
    folder, last = os.path.split(name.rstrip("/"))
    return os.path.normpath(os.path.join(os.path.realpath(folder), last))


def tell(kind: str, path: str = "", **fields: object) -> None:
    """Does not return where the launcher forbids it."""
    step, known = record.step()
    if background_step and path.endswith((".distcp", ".metadata", ".metadata.tmp")):
        step, known = background_step
    note = {
        "kind": kind,
        "path": path,
        "pid": os.getpid(),
        "rank": identity.rank(),
        "at": hooks.clock_ns(hooks.WALL) / 1e9,
        "step": step,
        "step_is_known": known,
        **fields,
    }
    if _guard:
        _obey(_ask(note))
    channel.send("file", note=note)


def _ask(note: dict[str, object]) -> str:
    try:
        return channel.ask(_guard, "may", note=note)
    except OSError:
        return "free"  # The launcher has gone, and has left us running.


def _obey(answer: str) -> None:
    global _guard
    word, _, rest = answer.partition(" ")
    if word == "no":
        relaunch.stop(rest)
    if word == "free":
        _guard = ""
        native.library.audit(_on_event, False)
        if rest and resumed_at:
            resumed_at(int(rest) if rest.isdecimal() else None)


def _identity_of(path: Any) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_dev}:{status.st_ino}"


def note_loaded(path: Any) -> None:
    if _guard and _identity_of(path) in _to_load:
        tell("loaded", real_path(path))


def _is_copy() -> bool:
    """Making a backup of a checkpoint is not loading it."""
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return bool(frame) and frame.f_globals.get("__name__") == "shutil"


def _is_bulk(path: Any) -> bool:
    name = os.fsdecode(path)
    return (
        name.endswith(_BULK_ENDINGS)
        or name.startswith(_NO_FILES)
        or any(map(name.__contains__, _BULK_FOLDERS))
    )


def _on_open(path: Any, _mode: object, flags: int) -> None:
    if isinstance(path, int):
        return
    if flags & os.O_ACCMODE == os.O_RDONLY:
        if not loading and not _is_copy():
            note_loaded(path)
    # tempfile makes a file with no name by opening its folder.
    elif not _is_bulk(path) and not os.path.isdir(path):
        worker = sys.modules.get("torch.utils.data._utils.worker")
        if before_saving and not os.fsdecode(path).endswith(_REPORTS):
            before_saving()
        tell("write", real_path(path), scratch=getattr(worker, "_worker_info", None) is not None)


def _dispatch(event: str, arguments: tuple[Any, ...]) -> None:
    path = arguments[0]
    if event == "open":
        _on_open(*arguments)
    elif isinstance(path, int) or _is_bulk(path):
        return
    elif event == "os.rename":
        source, target = (real_path(arguments[n], arguments[n + 2], follow=False) for n in (0, 1))
        if os.path.lexists(source):
            tell("rename", source, to=target)
    elif event == "os.truncate":
        tell("write", real_path(path))
    elif event == "os.mkdir":
        tell("folder", real_path(path, arguments[2]))
    else:
        tell("remove", real_path(path, arguments[1] if len(arguments) > 1 else None, follow=False))


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    hooks.quietly(_dispatch, event, arguments)


def attach() -> None:
    global _guard
    if not native.library:
        return
    _guard = os.environ.get("SAFELAUNCH_PROBE_GUARD", "")
    if _guard:
        answer = _ask({"kind": "start"})
        if answer.startswith("load"):
            _to_load.update(answer.split(" ")[1:])
        else:
            _obey(answer)
    native.library.audit(_on_event, bool(_guard))
    channel.send("watching files")
