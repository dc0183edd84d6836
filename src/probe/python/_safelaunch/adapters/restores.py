"""Tells a checkpoint that the script has restored from one that it has only read.

A script may look into a checkpoint for a run's id, or fail to restore it and start from scratch.
"""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

from .. import files, hooks
from . import wrap

_NAME = "saves"
_MOST_KEYS = 64
_MOST_PARTS = 65536
# The keys under which a checkpoint says how far its run has come.
COUNT_KEYS = {"step", "epoch", "global_step"}


class Source(NamedTuple):
    path: str
    has_optimizer: bool
    # It has an optimizer's state or a count of steps, so it is more than a base model.
    is_of_a_run: bool


# By the id of each tensor that was read. A reference would keep it in memory.
_sources: dict[int, Source] = {}
_latest: Source | None = None
_latest_with_optimizer: Source | None = None
# Some scripts restore a module in every step.
_told: Source | None = None


def _parts(value: object, depth: int = 4) -> Iterator[Any]:
    if isinstance(value, (dict, list, tuple)):
        if isinstance(value, dict):
            yield value
        items = dict.values(value) if isinstance(value, dict) else value
        for _, item in zip(range(_MOST_KEYS if depth else 0), items):
            yield from _parts(item, depth - 1)
    elif hasattr(type(value), "shape"):
        yield value


def note_read(path: str, loaded: object) -> None:
    global _latest, _latest_with_optimizer
    parts = [part for _, part in zip(range(_MOST_PARTS), _parts(loaded))]
    dicts = [part for part in parts if isinstance(part, dict)]
    has_optimizer = any("param_groups" in each for each in dicts)
    has_count = any(key in each for each in dicts for key in COUNT_KEYS)
    # What state_dict() has made goes back through load_state_dict(). Other data is used out of our sight.
    if not has_optimizer and not any(hasattr(each, "_metadata") for each in dicts):
        files.note_loaded(path)
        if not dicts:
            return
    _latest = Source(path, has_optimizer, has_optimizer or has_count)
    if has_optimizer:
        _latest_with_optimizer = _latest
    if len(_sources) > _MOST_PARTS:
        _sources.clear()
    _sources.update({id(part): _latest for part in parts if not isinstance(part, dict)})


def _source_of(state: object) -> Source | None:
    tensors = (part for part in _parts(state) if not isinstance(part, dict))
    return next((_sources[id(part)] for part in tensors if id(part) in _sources), None)


def file_of_optimizer(state: object) -> str:
    """Empty where none was seen to hold one."""
    source = _source_of(state)
    source = source if source and source.has_optimizer else _latest_with_optimizer
    return source.path if source else ""


def _before_restoring(call: hooks.Call) -> None:
    """After a restore that fails, the next one is of something else."""
    global _latest
    call.memo, _latest = _latest, None


def _after_restoring(call: hooks.Call, result: Any) -> None:
    global _latest, _told
    _latest = call.memo
    state = call.get("state_dict")
    # Tensors that were converted or sent on the way are others.
    source = _source_of(state) or _latest
    if source and source != _told and len(getattr(result, "unexpected_keys", ())) < len(state):
        _told = source
        files.tell("loaded", source.path, weights=source.is_of_a_run)


def hook(module: Any) -> None:
    wrap(_NAME, module.Module, "load_state_dict", _before_restoring, _after_restoring)
