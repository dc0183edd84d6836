"""safelaunch's probe: tells the launcher what happens inside a Python worker.

It must never change what the worker does. At start-up it imports only what is built in or loaded already,
since loading a module such as json early would keep the script's own json.py from shadowing it.
"""

from __future__ import annotations

import os

from . import (
    adapters,
    channel,
    environment,
    failures,
    files,
    hooks,
    identity,
    native,
    network,
    position,
    relaunch,
    torch_hooks,
)

_hooked = False


def start() -> None:
    """A process that imports ahead of time defers it: the hooks go in now, and its forks call this again."""
    global _hooked
    deferred = os.environ.pop("SAFELAUNCH_PROBE_DEFERRED", None)
    is_warm_fork = _hooked
    if not _hooked:
        hooks.quietly(environment.install)
    if not deferred and not channel.connect(identity.introduction):
        return
    if not _hooked:
        _hooked = True
        for part in (failures, position, torch_hooks, network, relaunch, adapters):
            hooks.quietly(part.install)
    if not deferred:
        for part in (failures, torch_hooks, environment, relaunch, files):
            hooks.quietly(part.attach)
    if native.library and not is_warm_fork:
        native.library.trim()
