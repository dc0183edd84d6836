#include "safelaunch/supervisor/relauncher.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "safelaunch/facts/files.hpp"
#include "safelaunch/plan/spare_gpus.hpp"
#include "safelaunch/policy/attempt_summary.hpp"
#include "safelaunch/policy/carry_on.hpp"
#include "safelaunch/supervisor/gpu_witness.hpp"
#include "safelaunch/supervisor/hooks.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::supervisor {
namespace {

constexpr auto too_few_nodes = "too few nodes are left";
constexpr auto survivors_in_the_way = "processes of this attempt are still there";

std::filesystem::path working_directory() {
  std::error_code ignored;
  return std::filesystem::current_path(ignored);
}

double random_share() {
  std::random_device source;
  return std::uniform_real_distribution<double>()(source);
}

/// All that a later decision reads. The rest grows with the number of ranks.
model::Diagnosis gist_of(const model::Diagnosis& diagnosis) {
  return {.cause = diagnosis.cause,
          .rank = diagnosis.rank,
          .host = diagnosis.host,
          .phase = diagnosis.phase,
          .summary = util::printable(diagnosis.summary),
          .hints = diagnosis.hints};
}

}  // namespace

Relauncher::Relauncher(JobContext& job, std::optional<policy::Policy> policy)
    : job_(job),
      policy_(std::move(policy)),
      workload_{.command = job.options.command},
      gatherer_(workload_, job.site.inherited, working_directory()) {
  gatherer_.set_node(job.site.hostname);
  // With nothing to change yet, the probe only watches.
  if (policy_ || is_elastic()) workload_.environment[policy::probe_orders_variable] = "{}";
}

int Relauncher::max_restarts() const {
  return policy_ ? policy_->max_restarts : job_.options.max_restarts.value_or(0);
}

bool Relauncher::is_elastic() const {
  const auto& cluster = job_.options.cluster;
  return cluster && cluster->least_nodes < cluster->most_nodes;
}

policy::Policy Relauncher::rules() const {
  if (policy_) return *policy_;
  policy::Policy bare{.recipes = policy::builtin_recipes()};
  policy::use_own_names(bare.recipes, job_.options.batch_arg, job_.options.accum_arg);
  return bare;
}

SaveJournals Relauncher::journals() const {
  const auto& root = job_.run_directory.root();
  const bool has_others = policy_ && job_.options.cluster && !root.empty();
  return {!record_.empty() ? record_ : has_others ? root / "journal" : "", gatherer_.facts().run_started_at};
}

SavesSoFar Relauncher::saves_so_far() const {
  const auto& facts = gatherer_.facts();
  SavesSoFar saves{facts.files, facts.node, journals()};
  if (policy_ && ledger_.decision.adjustments.resume.enforced) saves.guard.emplace(facts);
  return saves;
}

void Relauncher::note_own_probes(const std::vector<std::string>& notes) {
  if (policy_ || is_elastic()) gatherer_.add_own_notes(rules().recipes, notes, ledger_.decision.adjustments);
}

void Relauncher::note_attempt(AttemptResult& ended) {
  auto& evidence = ended.evidence;
  // A healthy job that saved nothing should not wait for the recipes to be read.
  if (!ended.failed && !evidence.stop_signal && evidence.saved_files.empty() &&
      gatherer_.facts().files.empty())
    return;
  if (!evidence.nodes.empty() && std::ssize(evidence.ranks) < evidence.world_size) {
    auto all = journals().read(ledger_.attempts, gatherer_.facts().files);
    policy::merge_saves(all, std::move(evidence.saved_files));
    evidence.saved_files = std::move(all);
  }
  gatherer_.add_attempt(rules().recipes, evidence, ledger_.attempts, ledger_.decision.adjustments);
  evidence.checkpoint = gatherer_.checkpoint();
  evidence.saved_files = {};
}

void Relauncher::count_attempt() {
  ++ledger_.attempts;
  ledger_.announcements.clear();
  ledger_.wait = {};
  // Should deciding go wrong, the ledger must not promise an attempt.
  ledger_.decision.relaunch = false;
}

bool Relauncher::prepare_next(const AttemptResult& failed, const model::Diagnosis& diagnosis,
                              bool enough_nodes_left) {
  count_attempt();
  ++ledger_.failures;
  auto decision = policy_ ? decide_by_policy(failed, diagnosis, enough_nodes_left)
                          : restart_as_it_was(failed, diagnosis, enough_nodes_left);
  ledger_.follows_failure = true;
  if (!take(std::move(decision), diagnosis.cause)) return false;
  if (policy_) {
    ledger_.wait = policy::with_jitter(ledger_.decision.wait, policy_->backoff, random_share());
    announce(policy::announcement(*policy_, diagnosis, ledger_.decision, ledger_.wait));
  } else {
    announce(fmt::format("{}; restart {} of {}", diagnosis.headline, ledger_.failures, max_restarts()));
  }
  return true;
}

policy::Decision Relauncher::decide_by_policy(const AttemptResult& failed, const model::Diagnosis& diagnosis,
                                              bool enough_nodes_left) {
  record(failed.evidence, diagnosis);
  auto facts = gatherer_.facts();
  const auto& evidence = failed.evidence;
  if (const auto swap = evidence.gpus ? plan::find_spare_gpu(diagnosis, *evidence.gpus) : std::nullopt) {
    if (evidence.nodes.empty() || !diagnosis.host.empty())
      facts.gpu_swap = {swap->gpus, swap->reason, evidence.nodes.empty() ? "" : diagnosis.host};
  }
  auto decision = policy::decide(*policy_, ledger_.history, facts);
  if (!enough_nodes_left && (decision.relaunch || diagnosis.cause == model::Cause::node_lost)) {
    decision = policy::stop(*policy_, model::Cause::node_lost, too_few_nodes);
  } else if (decision.relaunch && failed.survivors) {
    decision = policy::stop(*policy_, diagnosis.cause, survivors_in_the_way);
  }
  // After a requeue or a new node, the attempt before this one is not the failure that we set out to mend.
  decision.last_failure_is_ours &= ledger_.follows_failure;
  return decision;
}

void Relauncher::record(const model::Evidence& failed, const model::Diagnosis& diagnosis) {
  const auto& decision = ledger_.decision;
  gatherer_.add_ending(failed, diagnosis);
  if (policy_) gatherer_.look_for_unseen_saves(policy_->recipes, failed);
  // Only a policy looks back, and plain restarts have no limit.
  if (!policy_) ledger_.history.clear();
  if (!ledger_.history.empty()) ledger_.history.back().diagnosis.summary.clear();
  auto statuses = policy::culprit_statuses(failed, diagnosis);
  std::ranges::sort(statuses);
  statuses.erase(std::unique(statuses.begin(), statuses.end()), statuses.end());
  ledger_.history.push_back(
      {.adjustments = decision.adjustments,
       .remedy = decision.remedy,
       .diagnosis = gist_of(diagnosis),
       .worker_statuses = std::move(statuses),
       .healthy_for = std::exchange(ledger_.healthy_for, {}) +
                      policy::healthy_time(failed, diagnosis, job_.options.hang_timeout),
       .checkpointed_at = gatherer_.checkpointed_at()});
}

void Relauncher::record_healthy(const model::Evidence& stopped) {
  count_attempt();
  gatherer_.add_ending(stopped, {});
  if (policy_) gatherer_.look_for_unseen_saves(policy_->recipes, stopped);
  ledger_.healthy_for += policy::healthy_time(stopped, {}, std::nullopt);
  ledger_.follows_failure = false;
}

policy::Decision Relauncher::restart_as_it_was(const AttemptResult& failed, const model::Diagnosis& diagnosis,
                                               bool enough_nodes_left) {
  const bool has_restarts = ledger_.failures <= max_restarts() && !failed.survivors;
  if (has_restarts && !enough_nodes_left) return {.reason = too_few_nodes};
  if (has_restarts) {
    if (is_elastic()) record(failed.evidence, diagnosis);
    return {.relaunch = true, .adjustments = ledger_.decision.adjustments};
  }
  // Our command line is not the one that the user typed.
  if (job_.site.inherited.contains(plan::enclosing_run_variable)) return {};
  record(failed.evidence, diagnosis);
  ledger_.wants_suggestion = true;
  derive_suggestion();
  // The search is worth its time only where there is a command to take back.
  if (suggestion_) {
    gatherer_.look_for_unseen_saves(rules().recipes, failed.evidence);
    derive_suggestion();
  }
  return {};
}

void Relauncher::derive_suggestion() {
  suggestion_.reset();
  // A command for the whole job must not have the batch of the few nodes that were left.
  if (!ledger_.wants_suggestion || ledger_.decision.adjustments != policy::Adjustments{}) return;
  auto policy = facts::read_policy("auto");
  policy::use_own_names(policy.recipes, job_.options.batch_arg, job_.options.accum_arg);
  suggestion_ =
      policy::suggest(policy, ledger_.history.back(), gatherer_.facts(), job_.options.launcher_words);
}

bool Relauncher::prepare_reform(const AttemptResult& stopped) {
  record_healthy(stopped.evidence);
  const auto& adjustments = ledger_.decision.adjustments;
  auto decision = policy_ ? policy::carry_on(*policy_, adjustments, gatherer_.facts())
                          : policy::Decision{.relaunch = true, .adjustments = adjustments};
  if (stopped.survivors) decision = {.reason = survivors_in_the_way};
  // The step that led here has not been put to the test yet.
  decision.remedy = ledger_.decision.remedy;
  if (!take(std::move(decision), model::Cause::unknown)) return false;
  announce_changes("a node has joined; the job starts again");
  return true;
}

std::string Relauncher::obstacle_to_reform(const model::Evidence& so_far) const {
  if (!policy_) return "";
  auto gatherer = gatherer_;
  const auto& adjustments = ledger_.decision.adjustments;
  gatherer.refresh(policy_->recipes, journals().read(ledger_.attempts, gatherer.facts().files));
  if (!so_far.ranks.empty()) {
    gatherer.add_attempt(policy_->recipes, so_far, ledger_.attempts, adjustments);
    gatherer.look_for_unseen_saves(policy_->recipes, so_far);
  }
  return policy::carry_on(*policy_, adjustments, gatherer.facts()).reason;
}

void Relauncher::resize(int from_world, int to_world) {
  auto& decision = ledger_.decision;
  if (from_world <= 0 || to_world <= 0 || from_world == to_world || !decision.relaunch) return;
  auto resizing = policy::resize(rules(), decision.adjustments, gatherer_.facts(), from_world, to_world);
  gatherer_.set_world_size(to_world);
  if (const auto obstacle = make_ready(resizing.next, gatherer_, ledger_.attempts); obstacle.empty()) {
    decision.adjustments = std::move(resizing.next);
  } else {
    resizing.change.settings.resize(1);
    resizing.change.summary = fmt::format("on {} ranks (was {}), and the global batch is not kept: {}",
                                          to_world, from_world, obstacle);
  }
  announce("continuing " + resizing.change.summary);
  decision.changes.push_back(std::move(resizing.change));
}

void Relauncher::note_interruption(const model::Evidence& last) {
  // Without a stop signal of its own, the attempt had ended before, and the signal came between two.
  if (last.stop_signal) record_healthy(last);
  ledger_.decision.relaunch = false;
}

bool Relauncher::take(policy::Decision decision, model::Cause cause) {
  if (decision.relaunch) {
    if (auto obstacle = make_ready(decision.adjustments, gatherer_, ledger_.attempts); !obstacle.empty())
      decision = policy::stop(rules(), cause, std::move(obstacle));
  }
  if (policy_ && decision.exit_status == policy::needs_another_node &&
      ledger_.requeues >= policy_->max_requeues) {
    decision.exit_status.reset();
    decision.reason += fmt::format(", and the limit of {} requeues is reached", policy_->max_requeues);
  }
  if (!decision.relaunch) decision.adjustments = std::move(ledger_.decision.adjustments);
  ledger_.decision = std::move(decision);
  return ledger_.decision.relaunch;
}

std::string Relauncher::make_ready(const policy::Adjustments& adjustments, const facts::Gatherer& gatherer,
                                   int attempt) {
  if (!policy_ && !is_elastic() && adjustments == policy::Adjustments{}) return "";
  // What other nodes report must not choose what this one loads.
  if (const auto path = job_.options.cluster ? gatherer.foreign_path_in(adjustments) : ""; !path.empty()) {
    return fmt::format("{} is not this user's, and is in no folder that the command names",
                       util::printable(path));
  }
  const auto& root = job_.run_directory.path();
  const auto folder = std::filesystem::absolute(root / fmt::format("attempt_{}/config", attempt));
  auto launch = policy::prepare_launch(adjustments, gatherer.facts(), folder);
  if (root.empty() && !launch.files.empty()) return "there is no run directory to hold a changed config file";
  for (const auto& [path, text] : launch.files) {
    std::error_code error;
    const auto parent = std::filesystem::path(path).parent_path();
    // A config file may hold a token, and the run directory is made for sharing.
    if (std::filesystem::create_directories(parent, error)) {
      std::filesystem::permissions(parent, std::filesystem::perms::owner_all, error);
    }
    if (error = util::replace_file(path, text); error)
      return fmt::format("cannot write {} ({})", path, error.message());
  }
  workload_ = std::move(launch.workload);
  return "";
}

void Relauncher::announce(const std::string& line) {
  ledger_.announcements.push_back(util::printable(line, 8192));
  job_.console.say(line);
}

void Relauncher::announce_changes(const std::string& occasion) {
  std::string line = occasion;
  for (const auto& change : changes()) line += ", " + change.summary;
  announce(line);
}

void Relauncher::wait_for_next(const model::Evidence& failed) {
  if (policy_ && ledger_.follows_failure && !ledger_.history.empty()) {
    process::Timer backoff(job_.loop);
    backoff.start(std::min(ledger_.wait, policy_->backoff.longest), [] {});
    run_hooks(policy::HookEvent::relaunch, ledger_.history.back().diagnosis.cause);
    job_.loop.run_until([&] { return !backoff.pending() || job_.outside_signal; });
  }
  wait_for_gpu_memory(job_, failed);
  job_.starter->get_ready([this] { return job_.outside_signal.has_value(); });
  job_.loop.run_ready();
}

void Relauncher::run_hooks(policy::HookEvent event, model::Cause cause) {
  if (policy_) supervisor::run_hooks(job_, policy_->hooks, event, cause);
}

void Relauncher::announce_recovery() {
  const auto& adjustments = ledger_.decision.adjustments;
  const auto changes =
      policy_ ? policy::permanent_changes(adjustments, gatherer_.facts()) : std::vector<std::string>();
  std::string line = fmt::format("recovered on attempt {}", ledger_.attempts + 1);
  if (adjustments.debug) line += ", under CUDA_LAUNCH_BLOCKING=1, which can hide a race and is no cure";
  if (!changes.empty()) {
    line += fmt::format(". To make it permanent{}: {}",
                        adjustments.global_batch ? fmt::format(" on {} ranks", world_size()) : "",
                        util::join(changes, ", "));
  }
  job_.console.say(line);
}

}  // namespace safelaunch::supervisor
