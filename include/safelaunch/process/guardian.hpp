#pragma once

#include <sys/resource.h>

#include <functional>
#include <set>
#include <vector>

#include "safelaunch/util/file.hpp"

namespace safelaunch::process {

/// What the launcher was started with, and its workers should start with too.
struct Inheritance {
  std::vector<int> descriptors;
  rlimit open_files{};
  /// The terminal's foreground group, which is the launcher's, where a worker may join it. Otherwise 0.
  int terminal_group = 0;
};

/// Set in a signal's byte where the terminal sent it to its whole foreground group.
inline constexpr unsigned from_terminal = 0x80;

/// The supervisor's ties to the outside.
struct Lifeline {
  /// Carries one byte for each signal that the guardian gets, and ends when the guardian dies.
  util::Fd from_guardian;
  /// A signalfd for the signals that reach the supervisor itself, SIGCHLD among them.
  util::Fd own_signals;
  std::set<int> stop_signals;
  Inheritance inheritance;
  /// The process that the user started.
  int guardian_pid = 0;
};

/// Runs `supervise` in a child with a session of its own, and returns its status.
///
/// This process stays as the guardian. Both adopt orphans, so when either is killed the other still has every
/// process of the job below it, and ends them. SIGTERM, SIGINT, SIGQUIT and, unless it is ignored as under
/// nohup, SIGHUP join `stop_signals`.
///
/// With `share_terminal`, a launcher in the foreground keeps the supervisor in its own session, so that a
/// worker can open /dev/tty.
int run_guarded(std::set<int> stop_signals, bool share_terminal,
                const std::function<int(Lifeline)>& supervise);

}  // namespace safelaunch::process
