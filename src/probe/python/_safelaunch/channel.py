"""The connection to the launcher: one line of JSON for each event. faulthandler writes to it too."""

from __future__ import annotations

import _socket
import _thread
import os
import sys
import time

_EVENT_MARK = "\x1e"
_PATIENCE_SECONDS = 2
_LONGEST_TEXT = 65536

# The descriptor and inode of each connection. Under nested launchers there are several, the innermost first.
_links: list[tuple[int, int]] = []
_lock = _thread.RLock()


def launchers() -> dict[str, int]:
    """Each launcher's socket, and which of its processes this one descends from."""
    entries = (entry.split("=", 1) for entry in os.environ.get("SAFELAUNCH_PROBE", "").split(":") if entry)
    return {address: int(slot) for slot, address in entries}


def _dial(address: str) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        connection.settimeout(None)
        # A launcher that does not read must not hold the worker. The value is a struct timeval.
        patience = _PATIENCE_SECONDS.to_bytes(8, sys.byteorder) + bytes(8)
        connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDTIMEO, patience)
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def connect() -> bool:
    """In a forked child, new connections take over the parent's descriptors, which faulthandler knows."""
    global _links, _lock
    inherited = descriptors()
    _links, _lock = [], _thread.RLock()
    for address in launchers():
        try:
            fd = _dial(address).detach()
        except OSError:
            continue
        if inherited:
            fd = _move(fd, inherited.pop(0))
        _links.append((fd, os.fstat(fd).st_ino))
    for fd in inherited:
        _move(os.open(os.devnull, os.O_WRONLY), fd)
    return bool(_links)


def _move(source: int, target: int) -> int:
    os.dup2(source, target, inheritable=False)
    os.close(source)
    return target


def _is_intact(fd: int, inode: int) -> bool:
    try:
        return os.fstat(fd).st_ino == inode
    except OSError:
        return False


def descriptors() -> list[int]:
    """Without those that the script has closed: their numbers may be its own files' by now."""
    return [fd for fd, inode in _links if _is_intact(fd, inode)]


def _encode(value: object) -> str:
    if value is None:
        return "null"
    if isinstance(value, (bool, int, float)):
        return repr(value).lower()
    if isinstance(value, dict):
        return "{" + ",".join(f"{_encode(str(key))}:{_encode(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(_encode, value)) + "]"
    return '"' + str(value)[:_LONGEST_TEXT].translate(_ESCAPES) + '"'


_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), ord('"'), ord("\\"))}


def _line(event: str, fields: dict[str, object]) -> bytes:
    text = _encode({"event": event, "time": time.monotonic(), **fields})
    return f"\n{_EVENT_MARK}{text}\n".encode("utf-8", "replace")


def _write(fd: int, line: bytes) -> None:
    # A socket object, as only send() can keep SIGPIPE away.
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
    try:
        connection.settimeout(None)
        connection.sendall(line, _socket.MSG_NOSIGNAL)
    finally:
        connection.detach()


def send(event: str, **fields: object) -> None:
    """Never raises an error of its own."""
    try:
        line = _line(event, fields)
        with _lock:
            for fd in descriptors():
                _write(fd, line)
    except (OSError, ValueError, MemoryError, RecursionError):
        pass


def ask(event: str, **fields: object) -> bool:
    """Puts a yes-or-no question to the innermost launcher, on a connection of its own."""
    connection = _dial(next(iter(launchers())))
    try:
        connection.settimeout(60)
        connection.sendall(_line(event, fields), _socket.MSG_NOSIGNAL)
        return connection.recv(1) == b"y"
    finally:
        connection.close()
