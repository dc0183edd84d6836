#pragma once

#include <array>
#include <string>
#include <vector>

#include "safelaunch/model/workload.hpp"
#include "safelaunch/process/guardian.hpp"

namespace safelaunch::process {

struct SpawnRequest {
  std::vector<std::string> argv;
  model::Environment environment;
  /// The CPUs to bind it to; empty for no binding.
  std::vector<int> cpus;
  /// Its stdout and stderr. It shares our stdin.
  std::array<int, 2> output{};
  /// It joins Inheritance::terminal_group, if there is one, and gets no session of its own.
  bool at_terminal = false;
};

/// Starts a process in a session of its own, and returns its id. reap_children() collects it, and must be
/// called once after a spawn, which can swallow a SIGCHLD. Throws std::system_error.
int spawn(const SpawnRequest& request, const Inheritance& inheritance);

}  // namespace safelaunch::process
