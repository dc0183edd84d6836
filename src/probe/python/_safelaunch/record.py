"""This process's record, in memory that the launcher reads without the GIL and after a SIGKILL.

The launcher's half is src/probe/record.cpp, which describes the layout.
"""

from __future__ import annotations

import os

from . import channel, native

# The header's fields, each a 64-bit number.
_IN_USE, NETWORK_BYTES = range(2)
_SIZE = 4096

_header = memoryview(bytearray(_SIZE)).cast("q")


def header() -> memoryview:
    """Made on first use. A forked child finds its parent's wiped, and so makes one of its own."""
    global _header
    if not _header[_IN_USE]:
        _header[_IN_USE] = 1
        fd, memory = native.library.share(_SIZE)
        _header = memory.cast("q")
        _header[_IN_USE] = 1
        channel.send("record", fd)
        os.close(fd)
    return _header
