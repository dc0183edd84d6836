#pragma once

#include "safelaunch/cluster/board.hpp"
#include "safelaunch/coordination/store_server.hpp"
#include "safelaunch/model/evidence.hpp"
#include "safelaunch/supervisor/job_context.hpp"

namespace safelaunch::supervisor {

/// The store at which one attempt's workers meet. The first node serves it.
struct WorkerStore {
  /// Null where it could not be opened.
  std::unique_ptr<coordination::StoreServer> server;
  cluster::Start start;
};

WorkerStore open_worker_store(JobContext& job);

struct SavesSoFar;

/// This node's part in an attempt.
struct Muster {
  plan::Placement placement;
  /// Null on other nodes than the first, and for a wrapped command.
  coordination::StoreServer* store = nullptr;
  cluster::Start start;
  int attempt = 0;
  /// The attempts before it that failed, and the most that may.
  int restarts = 0;
  int max_restarts = 0;
  std::shared_ptr<const SavesSoFar> saves;
};

/// What an attempt needs before its first process starts.
struct AttemptSetup {
  model::Plan plan;
  /// Under --log-dir, or empty.
  std::filesystem::path log_folder;
};

/// Makes the attempt's folders, and plans it.
AttemptSetup set_up_attempt(JobContext& job, const model::Workload& workload, const Muster& muster);

model::LaunchFailure explain_spawn_failure(const model::ProcessPlan& process, std::error_code error);

}  // namespace safelaunch::supervisor
