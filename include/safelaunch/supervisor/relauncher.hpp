#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "safelaunch/facts/gatherer.hpp"
#include "safelaunch/policy/relaunch.hpp"
#include "safelaunch/supervisor/attempt_runner.hpp"
#include "safelaunch/supervisor/ledger.hpp"
#include "safelaunch/supervisor/save_witness.hpp"

namespace safelaunch::supervisor {

/// What follows an attempt: a policy's decision, a plain restart, or a command for the user to try. In a
/// job of several nodes one launcher decides, and the others adopt its ledger.
class Relauncher {
 public:
  Relauncher(JobContext& job, std::optional<policy::Policy> policy);

  /// This node's name in the job's evidence, by which a spare GPU goes to one node alone.
  void set_node_name(std::string name) { gatherer_.set_node(std::move(name)); }

  /// For the attempt that is to start.
  [[nodiscard]] const model::Workload& workload() const { return workload_; }
  [[nodiscard]] const std::vector<model::Change>& changes() const { return ledger_.decision.changes; }
  [[nodiscard]] int max_restarts() const;
  /// The attempts that have ended, also before a requeue: the number of the next one.
  [[nodiscard]] int attempts_made() const { return ledger_.attempts; }
  [[nodiscard]] int failures() const { return ledger_.failures; }
  /// The one that the batch settings are for; 0 before any attempt has ended.
  [[nodiscard]] int world_size() const { return gatherer_.facts().world_size; }
  [[nodiscard]] const std::optional<policy::Policy>& policy() const { return policy_; }

  [[nodiscard]] SavesSoFar saves_so_far() const;
  /// Beside the record of a job that may be requeued, or else in the run directory of a job of several nodes.
  [[nodiscard]] SaveJournals journals() const;
  void keep_journals_beside(std::filesystem::path record) { record_ = std::move(record); }

  /// On each of several nodes, with the notes that it sends to the leader.
  void note_own_probes(const std::vector<std::string>& notes);
  /// First of all after each attempt: takes in what it saved, and names the run's newest checkpoint in its
  /// evidence.
  void note_attempt(AttemptResult& ended);
  /// Whether another attempt follows. If one does, this has said so and made it ready.
  bool prepare_next(const AttemptResult& failed, const model::Diagnosis& diagnosis,
                    bool enough_nodes_left = true);
  /// The same after a healthy attempt was stopped to take in a node. It uses up no restart.
  bool prepare_reform(const AttemptResult& stopped);
  /// Why the running attempt could not be continued if it were stopped now; empty if it could.
  /// `so_far` is this node's evidence, if it takes part in one.
  [[nodiscard]] std::string obstacle_to_reform(const model::Evidence& so_far = {}) const;
  /// Fits the next attempt to another number of ranks, and says whether the global batch is kept.
  void resize(int from_world, int to_world);
  /// Runs the hooks, and waits out the backoff and the release of GPU memory. A stop signal cuts it short.
  void wait_for_next(const model::Evidence& failed);
  void run_hooks(policy::HookEvent event, model::Cause cause);

  /// All that is known and decided, as JSON.
  [[nodiscard]] std::string ledger() const;
  /// Takes over another launcher's ledger, makes the next attempt ready, and says what that launcher said.
  /// Returns why it cannot, and then nothing has changed.
  [[nodiscard]] std::string adopt(std::string_view ledger);

  /// A signal from outside ends this launcher, and the job may be requeued.
  void note_interruption(const model::Evidence& last);
  /// Goes on from the ledger that the job had before it was requeued. Returns why it cannot.
  [[nodiscard]] std::string continue_after_requeue(std::string_view ledger);
  /// Where no ledger has come through the requeues, each one counts against the policy's limit.
  void assume_requeues(int count) { ledger_.requeues = std::min(count, policy::most_attempts); }

  /// Whether an attempt follows; if none does, why, and with what status.
  [[nodiscard]] const policy::Decision& decision() const { return ledger_.decision; }
  [[nodiscard]] const std::optional<policy::Suggestion>& suggestion() const { return suggestion_; }
  /// Also says what to make permanent, if a policy changed anything.
  void announce_recovery();

 private:
  /// The user's policy, or one with the built-in recipes and no rule.
  [[nodiscard]] policy::Policy rules() const;
  [[nodiscard]] bool is_elastic() const;
  void count_attempt();
  void record(const model::Evidence& failed, const model::Diagnosis& diagnosis);
  void record_healthy(const model::Evidence& stopped);
  policy::Decision decide_by_policy(const AttemptResult& failed, const model::Diagnosis& diagnosis,
                                    bool enough_nodes_left);
  policy::Decision restart_as_it_was(const AttemptResult& failed, const model::Diagnosis& diagnosis,
                                     bool enough_nodes_left);
  /// Makes it the current decision. One that cannot be carried out gives way to stopping.
  bool take(policy::Decision decision, model::Cause cause);
  void announce(const std::string& line);
  void announce_changes(const std::string& occasion);
  void derive_suggestion();
  /// Takes over `ledger` but for its announcements, or returns an objection.
  std::string take_over(Ledger ledger);
  [[nodiscard]] std::string objection_to_gpus(const policy::Adjustments& adjustments) const;
  /// Why an attempt with these could not be made ready; empty if it is.
  std::string make_ready(const policy::Adjustments& adjustments, const facts::Gatherer& gatherer,
                         int attempt);

  JobContext& job_;
  std::optional<policy::Policy> policy_;
  model::Workload workload_;
  facts::Gatherer gatherer_;
  std::filesystem::path record_;
  /// Its memory is the gatherer's, and is filled in only on the way out.
  Ledger ledger_;
  std::optional<policy::Suggestion> suggestion_;
};

}  // namespace safelaunch::supervisor
