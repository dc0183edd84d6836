#pragma once

namespace safelaunch::native {

/// As in position.py and probe/server.cpp.
constexpr int dump_signal = 58;

/// Puts a handler in front of faulthandler's. At a signal it connects to the launcher's `socket` as
/// descriptor `number`, which faulthandler was told to write to. So no descriptor is open meanwhile for a
/// script to close, and a forked child needs no work. Without `crashes_use_number`, the script has sent
/// faulthandler's account of a crash elsewhere.
void trace_signals(const char* socket, int number, bool crashes_use_number);

/// From now on a crash also names its native library.
void load_unwinder();

}  // namespace safelaunch::native
