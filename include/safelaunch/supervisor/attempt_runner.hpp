#pragma once

#include "safelaunch/model/evidence.hpp"
#include "safelaunch/supervisor/attempt_setup.hpp"

namespace safelaunch::supervisor {

struct AttemptResult {
  model::Plan plan;
  model::Evidence evidence;
  bool failed = false;
  /// Something outlived SIGKILL, so no attempt can follow.
  bool survivors = false;
  /// Its first process could not be started, so nothing ran.
  bool unrunnable = false;
  /// On the monotonic clock. Times in the evidence count from here.
  util::Seconds started{};
};

/// What an attempt still holds once its ranks have ended: its helpers, and the streams that they write to.
class Leftovers {
 public:
  enum class Fate {
    /// Another attempt follows, or the job was stopped.
    end_now,
    finish_their_work,
  };

  virtual ~Leftovers() = default;
  /// Runs the loop until they are gone or have been left running, and the log files are written.
  virtual void clear(Fate fate) = 0;
};

struct EndedAttempt {
  AttemptResult result;
  /// Null where nothing was started.
  std::unique_ptr<Leftovers> leftovers;
};

/// Runs the workload once, until its ranks have ended.
EndedAttempt run_attempt(JobContext& job, const model::Workload& workload, const Muster& muster);

}  // namespace safelaunch::supervisor
