#pragma once

#include "self_test_process.hpp"

namespace safelaunch::doctor {

struct AllReduceOutcome {
  enum class Result { passed, failed, unsupported };

  Result result = Result::failed;
  /// The slowest rank's, in GB/s.
  double bus_bandwidth = 0;
  /// What went wrong, and the rank that showed it first; none for a hang.
  std::string problem;
  std::optional<size_t> rank;
};

/// Runs `command allreduce RANK RANKS FILE` once for each rank, on this node and over loopback only.
AllReduceOutcome run_all_reduce(const std::vector<std::string>& command, model::Environment environment,
                                size_t ranks, util::Seconds timeout);

}  // namespace safelaunch::doctor
