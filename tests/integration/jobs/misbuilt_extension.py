"""Throws std::bad_alloc as it is imported, as an extension built for another torch can."""

import ctypes

ctypes.CDLL("libstdc++.so.6")._Znwm(ctypes.c_size_t(1 << 60))  # operator new
