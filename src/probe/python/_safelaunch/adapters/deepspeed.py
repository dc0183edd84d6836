"""DeepSpeed. It calls the optimizer once for each group of parameters, so its engine's count is used."""

from __future__ import annotations

import os
from typing import Any

from .. import files, hooks, record
from . import clock, loaders, saves, wrap

_NAME = "deepspeed"


def _leads() -> bool:
    """Under the Trainer or Lightning, those know better."""
    return clock.owner in ("", _NAME)


def _after_creating(_result: object, engine: Any, *_: object, **__: object) -> None:
    if _leads() and engine.optimizer is not None:
        clock.owner = _NAME
        clock.start(engine.global_steps)


def _after_step(_result: object, engine: Any, *_: object, **__: object) -> None:
    if clock.owner == _NAME and engine.global_steps != record.header()[record.STEPS]:
        clock.finish_step(engine.global_steps)
        loaders.note_step(several=False)


def _before_saving(call: hooks.Call) -> None:
    if _leads():
        tag = call.get("tag")
        name = f"global_step{call.get('self').global_steps}" if tag is None else str(tag)
        call.memo = files.real_path(os.path.join(call.get("save_dir"), name))
        saves.begin(call.memo, weights=True, optimizer=True, is_folder=True)


def _after_saving(call: hooks.Call, _result: object) -> None:
    if call.memo:
        files.tell("saved", call.memo, weights=True, optimizer=True, is_folder=True)


def _after_loading(call: hooks.Call, result: Any) -> None:
    engine = call.get("self")
    only_weights = call.get("load_module_only") or call.get("load_optimizer_states") is False
    if clock.owner == _NAME and result[0] and not only_weights:
        clock.start(engine.global_steps)
        files.tell("resumed", os.path.dirname(files.real_path(result[0])), weights=True, optimizer=True)


def hook(module: Any) -> None:
    engine = module.DeepSpeedEngine
    hooks.follow(engine, "__init__", _after_creating)
    hooks.follow(engine, "step", _after_step)
    wrap(_NAME, engine, "save_checkpoint", _before_saving, _after_saving)
    wrap(_NAME, engine, "load_checkpoint", after=_after_loading)
