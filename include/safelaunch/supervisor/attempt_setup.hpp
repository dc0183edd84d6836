#pragma once

#include "safelaunch/coordination/store_server.hpp"
#include "safelaunch/model/evidence.hpp"
#include "safelaunch/supervisor/job_context.hpp"

namespace safelaunch::supervisor {

/// What an attempt needs before its first process starts.
struct AttemptSetup {
  model::Plan plan;
  /// Null for a wrapped command.
  std::unique_ptr<coordination::StoreServer> store;
  /// Under --log-dir, or empty.
  std::filesystem::path log_folder;
  std::optional<model::LaunchFailure> failure;
};

/// Opens a fresh store, makes the attempt's folders, and plans it.
AttemptSetup set_up_attempt(JobContext& job, const model::Workload& workload, int attempt, int max_restarts);

model::LaunchFailure explain_spawn_failure(const model::ProcessPlan& process, std::error_code error);

}  // namespace safelaunch::supervisor
