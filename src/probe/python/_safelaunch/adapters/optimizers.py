"""Plain torch: a step is an optimizer's, and a resume is the loading of its state."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from .. import files, hooks, record, relaunch, torch_hooks
from . import clock, loaders, safely, saves, switch_off, wrap

_NAME = "optimizers"
_torch: Any = sys.modules["torch"]
_IS_OLD = torch_hooks.release() < (2, 3)

# A step is one round of all optimizers, as a GAN has two. These are of the last round and of this one.
_round: set[int] = set()
_stepped: set[int] = set()
_batch_norms: weakref.WeakSet[Any] = weakref.WeakSet()


def _on_step(optimizer: int) -> None:
    global _round, _stepped
    if len(_round) == 1 and not _stepped and optimizer in _round:
        clock.finish_step()
        loaders.note_step(False)
        return
    if optimizer in _stepped:
        # One of the last round's has stopped, so that step is over.
        _round, _stepped = _stepped, set()
        clock.finish_step()
    elif _round and optimizer not in _round and not _stepped:
        _round.add(optimizer)
        return
    _stepped.add(optimizer)
    if _stepped >= _round:
        _round, _stepped = _stepped, set()
        clock.finish_step()
        loaders.note_step(several=len(_round) > 1)


def _miss_steps() -> bool:
    clock.give_up()
    return True


# torch.compile calls such a function once, while it compiles, and keeps it out of the graph.
_miss_steps._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _after_step(optimizer: object, _arguments: object, _named: object) -> None:
    if _torch._utils.is_compiling() if _IS_OLD else _torch.compiler.is_compiling():
        _miss_steps()
        return
    try:
        if _batch_norms:
            report_batch_norm()
        if not clock.owner:
            _on_step(id(optimizer))
    except Exception as error:
        switch_off(_NAME, error)
        hooks.quietly(clock.give_up)


def _after_creating(_result: object, *_: object, **__: object) -> None:
    if record.header()[record.CLOCK] == record.NO_CLOCK:
        clock.start()


def _steps_in(optimizer: Any) -> int | None:
    """Adam and its like count their steps. A count on the GPU cannot be read without waiting for it."""
    counts = [state.get("step") for state in optimizer.state.values() if isinstance(state, dict)]
    readable: list[Any] = [
        count for count in counts if isinstance(count, (int, float)) or getattr(count, "is_cpu", False)
    ]
    return int(max(map(float, readable))) if readable else None


def _after_loading_state(call: hooks.Call, _result: object) -> None:
    # Wrappers load an optimizer's own state back into it, to move it to a device.
    if not saves.optimizer_file or not clock.is_at_start():
        return
    steps = _steps_in(call.get("self"))
    if steps is not None or not record.header()[record.STEPS]:
        clock.start(steps)
    files.tell("resumed", saves.optimizer_file, optimizer=True, weights=True)


def hook(module: Any) -> None:
    module.register_optimizer_step_post_hook(_after_step)
    hooks.follow(module.Optimizer, "__init__", _after_creating)
    wrap(_NAME, module.Optimizer, "load_state_dict", after=_after_loading_state)


def report_batch_norm() -> None:
    """Once. A layer in evaluation mode keeps its statistics, so the batch does not change its result."""
    if any(layer.training for layer in list(_batch_norms)):
        relaunch.note("uses", feature="batch-norm")
        _batch_norms.clear()
    elif record.header()[record.STEPS] - record.header()[record.STEPS_AT_START] > 2:
        _batch_norms.clear()


def hook_batch_norm(module: Any) -> None:
    for method in ("__init__", "__setstate__"):
        hooks.follow(module._BatchNorm, method, lambda _, layer, *__, **___: _batch_norms.add(layer))
    hooks.on_failure.append(safely(_NAME, report_batch_norm))
