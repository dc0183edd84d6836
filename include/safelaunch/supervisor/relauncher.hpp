#pragma once

#include <optional>
#include <string>
#include <vector>

#include "safelaunch/facts/gatherer.hpp"
#include "safelaunch/policy/relaunch.hpp"
#include "safelaunch/supervisor/attempt_runner.hpp"

namespace safelaunch::supervisor {

/// What follows a failed attempt: a policy's decision, a plain restart, or a command for the user to try.
class Relauncher {
 public:
  Relauncher(JobContext& job, std::optional<policy::Policy> policy);

  /// For the attempt that is to start.
  [[nodiscard]] const model::Workload& workload() const { return workload_; }
  [[nodiscard]] const std::vector<model::Change>& changes() const { return decision_.changes; }
  [[nodiscard]] int max_restarts() const;

  /// Whether another attempt follows. If one does, this has said so and made it ready.
  bool prepare_next(const AttemptResult& failed, const model::Diagnosis& diagnosis);
  /// Runs the hooks, and waits out the backoff and the release of GPU memory. A stop signal cuts it short.
  void wait_for_next(const model::Evidence& failed);
  void run_hooks(policy::HookEvent event, model::Cause cause);

  /// Once prepare_next() has said no: why, and with what status.
  [[nodiscard]] const policy::Decision& decision() const { return decision_; }
  [[nodiscard]] const std::optional<policy::Suggestion>& suggestion() const { return suggestion_; }
  /// Says what to make permanent, if a policy changed anything.
  void announce_recovery();

 private:
  void record(const policy::Policy& policy, const AttemptResult& failed, const model::Diagnosis& diagnosis);
  bool restart_or_suggest(const AttemptResult& failed, const model::Diagnosis& diagnosis);
  /// Why the next attempt could not be made ready; empty if it is.
  std::string apply_decision();

  JobContext& job_;
  std::optional<policy::Policy> policy_;
  model::Workload workload_;
  facts::Gatherer gatherer_;
  std::vector<policy::PastAttempt> history_;
  policy::Decision decision_;
  std::optional<policy::Suggestion> suggestion_;
  int failures_ = 0;
  util::Seconds wait_{0};
};

}  // namespace safelaunch::supervisor
