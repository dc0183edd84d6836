#pragma once

#include <functional>
#include <map>

#include "safelaunch/process/guardian.hpp"
#include "safelaunch/process/loop.hpp"

namespace safelaunch::process {

/// The signals that reach the launcher by either of its two processes. The guardian's death reads as SIGKILL.
class Signals {
 public:
  Signals(Loop& loop, Lifeline& lifeline);

  /// Replaces the listener, and returns the one before.
  std::function<void(int)> listen(std::function<void(int)> listener);

  [[nodiscard]] bool stops_job(int signal) const;
  /// Whether the latest signal came from a key, so that the terminal's foreground group has it already.
  [[nodiscard]] bool was_typed() const { return was_typed_; }

 private:
  enum class Route { guardian, direct };
  void deliver(int signal, Route route);

  std::set<int> stop_signals_;
  bool was_typed_ = false;
  std::function<void(int)> listener_;
  std::map<int, std::pair<Route, util::Seconds>> latest_;
  Reader from_guardian_;
  Reader direct_;
};

}  // namespace safelaunch::process
