"""Counts the bytes that the script moves over the network, those of its own work apart from the others.

The kernel keeps no count for a connection that has closed, and none by thread. The store and NCCL do not pass
through here, as they are native code.
"""

from __future__ import annotations

import _socket
import _thread
import sys

from . import hooks, native, record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_family_of = vars(_socket.socket)["family"].__get__


def _is_working_thread() -> bool:
    """A tracker sends its heartbeat from a daemon thread. Those of pools work for the script."""
    thread = getattr(sys.modules.get("threading"), "_active", {}).get(_thread.get_ident())
    if thread is None:
        return "threading" not in sys.modules
    pools = ("multiprocessing.pool", "concurrent.futures.thread")
    return (
        not thread.daemon or thread.name == "fsspecIO" or getattr(thread._target, "__module__", "") in pools
    )


def _count(result: Any, connection: Any, data: Any = b"", *_: object, **__: object) -> None:
    if _family_of(connection) != _socket.AF_UNIX:
        moved = result if isinstance(result, int) else len(data if result is None else result)
        record.header()[
            record.NETWORK_BYTES if _is_working_thread() else record.BACKGROUND_NETWORK_BYTES
        ] += moved


def _hook(kind: type, *names: str) -> None:
    for name in names:
        hooks.follow(kind, name, _count)


def install() -> None:
    if native.library:
        hooks.after_import(
            "socket", lambda module: _hook(module.socket, "recv", "recv_into", "send", "sendall")
        )
        hooks.after_import("ssl", lambda module: _hook(module.SSLSocket, "read", "send"))
