"""Writers and readers whose work is native code, which Python's audit events do not show."""

from __future__ import annotations

import os
import sys
import zlib
from typing import Any

from .. import files, hooks, record
from . import restores, wrap

_NAME = "saves"
_SEALED_BYTES = 4096
_MOST_KEYS = 64


def _holds(saved: object, depth: int = 3) -> set[str]:
    """Which of an "optimizer", other "tensors" and "state", as against a cache of data, are in it."""
    kind = type(saved)
    if callable(getattr(kind, "state_dict", None)):
        return {"optimizer"} if hasattr(kind, "add_param_group") else {"state", "tensors"}
    if hasattr(kind, "shape"):
        return {"tensors"}
    if isinstance(saved, (list, tuple)):
        saved = dict(enumerate(saved[:_MOST_KEYS]))
    if not isinstance(saved, dict):
        return set()
    if "param_groups" in saved:
        return {"optimizer"}
    found = {"state"} if hasattr(saved, "_metadata") or saved.keys() & restores.COUNT_KEYS else set()
    for _, (key, value) in zip(range(_MOST_KEYS), saved.items()):
        if isinstance(key, str) and key.endswith("weight"):
            found.add("state")
        if depth:
            found |= _holds(value, depth - 1)
    return found


def contents_of(saved: object) -> dict[str, bool]:
    found = _holds(saved)
    optimizer = "optimizer" in found
    return {"optimizer": optimizer, "weights": "tensors" in found and (optimizer or "state" in found)}


def _path_of(file: Any) -> str:
    """Empty for a buffer."""
    if isinstance(file, (str, bytes, os.PathLike)):
        return files.real_path(file)
    try:
        path = os.readlink(f"/proc/self/fd/{file.fileno()}")
    except (AttributeError, OSError, ValueError):
        return ""
    return path if os.path.isfile(path) else ""


def seal_of(path: str) -> str:
    """By which the launcher tells that another run has since written to the same path."""
    files.loading += 1
    try:
        with open(path, "rb", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - _SEALED_BYTES, 0))
            return f"{size}:{zlib.crc32(file.read(_SEALED_BYTES))}"
    except OSError:
        return ""
    finally:
        files.loading -= 1


def begin(path: str, **fields: object) -> None:
    if files.before_saving and (fields.get("weights") or fields.get("optimizer")):
        files.before_saving()
    files.tell("write", path, unfinished=True, **fields)


def _hook_writer(module: Any, name: str, state: str, target: str) -> None:
    def before(call: hooks.Call) -> None:
        path = _path_of(call.get(target))
        if not path:
            return
        worker = getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None)
        call.memo = (path, {**contents_of(call.get(state)), "scratch": worker is not None})
        begin(path, **call.memo[1])

    def after(call: hooks.Call, _result: object) -> None:
        if call.memo:
            path, contents = call.memo
            # A file object may not have been flushed yet.
            is_closed = isinstance(call.get(target), (str, bytes, os.PathLike)) and os.path.isfile(path)
            files.tell("saved", path, seal=seal_of(path) if is_closed else "", **contents)

    wrap(_NAME, module, name, before, after)


def _hook_reader(module: Any, name: str, source: str) -> None:
    def before(call: hooks.Call) -> None:
        def leave() -> None:
            files.loading -= 1

        files.loading += 1
        call.finally_ = leave

    def after(call: hooks.Call, loaded: object) -> None:
        path = _path_of(call.get(source))
        if path:
            restores.note_read(path, loaded)

    wrap(_NAME, module, name, before, after)


def hook_torch(module: Any) -> None:
    _hook_writer(module, "save", "obj", "f")
    _hook_reader(module, "load", "f")


def hook_safetensors(module: Any) -> None:
    _hook_writer(
        module, "save_file", "tensors" if module.__name__.endswith("torch") else "tensor_dict", "filename"
    )
    _hook_reader(module, "load_file", "filename")


def hook_background_saves(module: Any) -> None:
    def note_step(_call: hooks.Call, _result: object = None) -> None:
        files.background_step = record.step()

    def forget_step(_call: hooks.Call) -> None:
        if sys.modules["threading"].current_thread() is sys.modules["threading"].main_thread():
            files.background_step = None

    hooks.wrap(module, "async_save", note_step)
    hooks.wrap(module, "save", forget_step)
