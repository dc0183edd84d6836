#pragma once

#include "safelaunch/model/evidence.hpp"
#include "safelaunch/supervisor/job_context.hpp"

namespace safelaunch::supervisor {

struct AttemptResult {
  model::Plan plan;
  model::Evidence evidence;
  bool failed = false;
  /// Something outlived SIGKILL, so no attempt can follow.
  bool survivors = false;
  /// Its first process could not be started, so nothing ran.
  bool unrunnable = false;
};

/// Runs the workload once, until none of its processes is left.
AttemptResult run_attempt(JobContext& job, const model::Workload& workload, int attempt, int max_restarts);

}  // namespace safelaunch::supervisor
