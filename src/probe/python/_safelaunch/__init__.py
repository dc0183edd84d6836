"""safelaunch's probe: tells the launcher what happens inside a Python worker.

It must never change what the worker does. At start-up it imports only what is built in or loaded already,
since loading a module such as json early would keep the script's own json.py from shadowing it.
"""

from __future__ import annotations

import os

from . import channel, failures, hooks, identity, position, relaunch, torch_hooks


def start() -> None:
    if not channel.connect():
        return
    identity.introduce()
    failures.install()
    position.install()
    torch_hooks.install()
    hooks.quietly(relaunch.install)
    os.register_at_fork(after_in_child=_start_over_in_child)


def _start_over_in_child() -> None:
    try:
        position.forget_parent()
        if channel.connect():
            identity.introduce(forked=True)
    except Exception:
        pass
