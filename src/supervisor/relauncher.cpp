#include "safelaunch/supervisor/relauncher.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "safelaunch/facts/files.hpp"
#include "safelaunch/plan/spare_gpus.hpp"
#include "safelaunch/policy/attempt_summary.hpp"
#include "safelaunch/supervisor/gpu_witness.hpp"
#include "safelaunch/supervisor/hooks.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::supervisor {
namespace {

std::filesystem::path working_directory() {
  std::error_code ignored;
  return std::filesystem::current_path(ignored);
}

double random_share() {
  std::random_device source;
  return std::uniform_real_distribution<double>()(source);
}

}  // namespace

Relauncher::Relauncher(JobContext& job, std::optional<policy::Policy> policy)
    : job_(job),
      policy_(std::move(policy)),
      workload_{.command = job.options.command},
      gatherer_(workload_, job.site.inherited, working_directory()) {
  // With nothing to change yet, the probe only watches.
  if (policy_) workload_.environment[policy::probe_orders_variable] = "{}";
}

int Relauncher::max_restarts() const {
  return policy_ ? policy_->max_restarts : job_.options.max_restarts.value_or(0);
}

bool Relauncher::prepare_next(const AttemptResult& failed, const model::Diagnosis& diagnosis) {
  ++failures_;
  if (!policy_) return restart_or_suggest(failed, diagnosis);
  record(*policy_, failed, diagnosis);
  auto facts = gatherer_.facts();
  if (const auto swap =
          failed.evidence.gpus ? plan::find_spare_gpu(diagnosis, *failed.evidence.gpus) : std::nullopt) {
    facts.gpu_swap = {swap->gpus, swap->reason};
  }
  decision_ = policy::decide(*policy_, history_, facts);
  if (!decision_.relaunch) return false;
  const std::string obstacle =
      failed.survivors ? "processes of this attempt are still there" : apply_decision();
  if (!obstacle.empty()) {
    decision_ = policy::stop(*policy_, diagnosis.cause, obstacle);
    return false;
  }
  wait_ = policy::with_jitter(decision_.wait, policy_->backoff, random_share());
  job_.console.say(policy::announcement(*policy_, diagnosis, decision_, wait_));
  return true;
}

void Relauncher::record(const policy::Policy& policy, const AttemptResult& failed,
                        const model::Diagnosis& diagnosis) {
  gatherer_.add_attempt(policy.recipes, failed.evidence, diagnosis, decision_.adjustments);
  history_.push_back(
      {.adjustments = decision_.adjustments,
       .remedy = decision_.remedy,
       .diagnosis = diagnosis,
       .worker_statuses = policy::culprit_statuses(failed.evidence, diagnosis),
       .healthy_for = policy::healthy_time(failed.evidence, diagnosis, job_.options.hang_timeout),
       .checkpointed_at = gatherer_.checkpointed_at()});
}

bool Relauncher::restart_or_suggest(const AttemptResult& failed, const model::Diagnosis& diagnosis) {
  if (failures_ <= max_restarts() && !failed.survivors) {
    job_.console.say(fmt::format("{}; restart {} of {}", diagnosis.headline, failures_, max_restarts()));
    return true;
  }
  // Our command line is not the one that the user typed.
  if (job_.site.inherited.contains(plan::enclosing_run_variable)) return false;
  auto policy = facts::read_policy("auto");
  policy::use_own_names(policy.recipes, job_.options.batch_arg, job_.options.accum_arg);
  record(policy, failed, diagnosis);
  suggestion_ = policy::suggest(policy, history_.back(), gatherer_.facts(), job_.options.launcher_words);
  return false;
}

std::string Relauncher::apply_decision() {
  const auto& root = job_.run_directory.path();
  const auto folder = std::filesystem::absolute(root / fmt::format("attempt_{}/config", failures_));
  auto launch = policy::prepare_launch(decision_.adjustments, gatherer_.facts(), folder);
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

void Relauncher::wait_for_next(const model::Evidence& failed) {
  if (policy_) {
    process::Timer backoff(job_.loop);
    backoff.start(wait_, [] {});
    run_hooks(policy::HookEvent::relaunch, history_.back().diagnosis.cause);
    job_.loop.run_until([&] { return !backoff.pending() || job_.outside_signal; });
  }
  wait_for_gpu_memory(job_, failed);
  job_.loop.run_ready();
}

void Relauncher::run_hooks(policy::HookEvent event, model::Cause cause) {
  if (policy_) supervisor::run_hooks(job_, policy_->hooks, event, cause);
}

void Relauncher::announce_recovery() {
  if (!policy_) return;
  const auto changes = policy::permanent_changes(decision_.adjustments, gatherer_.facts());
  std::string line = fmt::format("recovered on attempt {}", failures_ + 1);
  if (decision_.adjustments.debug)
    line += ", under CUDA_LAUNCH_BLOCKING=1, which can hide a race and is no cure";
  job_.console.say(changes.empty() ? line : line + ". To make it permanent: " + util::join(changes, ", "));
}

}  // namespace safelaunch::supervisor
