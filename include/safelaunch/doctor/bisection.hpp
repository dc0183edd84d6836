#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "safelaunch/model/workload.hpp"

// Finds the smallest change that makes a failing all-reduce pass.
namespace safelaunch::doctor {

struct Trial {
  /// CUDA indices, in order.
  std::vector<size_t> gpus;
  /// Variables to set on top of the user's.
  model::Environment switches;

  bool operator==(const Trial&) const = default;
};

struct Bisection {
  enum class Result {
    cured,
    intermittent,  ///< it passed when run again, so no change can be credited
    incurable,
    out_of_time,
  };

  Result result = Result::incurable;
  /// A trial that was run and passed.
  Trial cure;
  int trials = 0;
};

/// Whether a trial passes. Nothing once there is no time left for it.
using TrialRunner = std::function<std::optional<bool>(const Trial&)>;

/// `settings` are the user's NCCL variables, with which these GPUs have just failed.
Bisection bisect(const std::vector<size_t>& gpus, const model::Environment& settings, const TrialRunner& run);

/// "NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1".
std::string format_switches(const model::Environment& switches);
/// What these switches give up.
std::string cost_of_switches(const model::Environment& switches);

}  // namespace safelaunch::doctor
