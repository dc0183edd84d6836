#pragma once

#include <cstdint>
#include <string>

namespace safelaunch::process {

struct Traffic {
  uint64_t read = 0;
  uint64_t written = 0;
};

/// The bytes that a process has moved, by system calls or through mapped files.
Traffic traffic_of(int pid);

/// The kernel function in which a process sleeps, or empty.
std::string kernel_wait_of(int pid);

/// How often a process's main thread has gone to sleep.
uint64_t wakeups_of(int pid);

/// Whether a process's stdin is a pipe, other than our own, to which nothing can write any longer.
bool has_finished_input(int pid);

/// Whether a process's main thread waits to read the terminal that is our stdin.
bool awaits_our_terminal(int pid);

}  // namespace safelaunch::process
