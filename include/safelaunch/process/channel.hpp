#pragma once

#include "safelaunch/util/file.hpp"

namespace safelaunch::process {

/// What a worker writes one of its streams to, and we read it from.
struct Channel {
  util::Fd ours;
  util::Fd theirs;
};

/// Throws std::system_error.
Channel open_pipe();

/// A pseudo-terminal that passes bytes unchanged and has the size of `terminal`; a pipe where there is none
/// to be had.
Channel open_terminal_like(int terminal);

void copy_window_size(int from, int to);

}  // namespace safelaunch::process
