"""The probe's native module. `library` is None where this Python cannot load it."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _load() -> Any:
    # A Python without the GIL has another ABI.
    if sys.implementation.name != "cpython" or "t" in sys.abiflags:
        return None
    try:
        return __import__("probe_native", globals(), level=1)
    except ImportError:
        return None


library = _load()
