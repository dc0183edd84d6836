"""Starts safelaunch's probe, and then stands aside for the sitecustomize that it shadows.

Every Python that the job starts reads this file, so even Python 2 must be able to.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
try:
    # Under nested launchers the innermost probe is first on the path, and the only one to start.
    if sys.version_info[:2] >= (3, 8) and "_safelaunch" not in sys.modules:
        import _safelaunch

        _safelaunch.start()
except Exception:
    pass
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]

_self = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if getattr(_error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    # The import machinery expects to find what it was importing.
    sys.modules.setdefault("sitecustomize", _self)
