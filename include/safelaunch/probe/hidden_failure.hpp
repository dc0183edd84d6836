#pragma once

#include "safelaunch/probe/roster.hpp"

namespace safelaunch::probe {

struct HiddenFailure {
  const Peer* peer = nullptr;
  model::Exit exit;
  /// The wrapper ended too soon after it to have tried again.
  bool came_last = false;
};

/// For a wrapper that has just exited with status 0: the Python below it whose death that status hides, as in
/// `python train.py | tee log`. Nothing where the wrapper tried again and succeeded, or where only a side
/// program failed. `now` counts from the attempt's start.
std::optional<HiddenFailure> hidden_failure(const Peers& peers, size_t slot, util::Seconds now);

}  // namespace safelaunch::probe
