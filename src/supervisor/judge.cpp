#include "safelaunch/supervisor/judge.hpp"

#include <fmt/format.h>

#include "safelaunch/cluster/merge.hpp"
#include "safelaunch/diagnosis/diagnose.hpp"
#include "safelaunch/diagnosis/swallowed_error.hpp"

namespace safelaunch::supervisor {

void try_to(JobContext& job, std::string_view what, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    job.console.warn_once("internal", fmt::format("could not {} ({})", what, error.what()));
  }
}

void Judge::make_ready(int world_size, bool is_first) {
  try_to(job_, "make the attempt ready", [&] {
    if (is_first) scheduler_.restore();
    relauncher_.resize(relauncher_.world_size(), world_size);
    scheduler_.remember();
  });
}

std::optional<model::Diagnosis> Judge::diagnose(const AttemptResult& result) {
  if (!result.failed && !result.evidence.stop_signal) return std::nullopt;
  std::optional<model::Diagnosis> diagnosis;
  try_to(job_, "diagnose the failure", [&] { diagnosis = diagnosis::diagnose(result.evidence); });
  return diagnosis.value_or(model::Diagnosis{.headline = "the job failed", .summary = "The job failed."});
}

Verdict Judge::judge(AttemptResult result, const Circumstances& circumstances) {
  if (circumstances.never_formed && result.failed)
    try_to(job_, "go on from before the requeue", [&] { scheduler_.restore(); });
  Verdict verdict{.attempt = model::AttemptRecord{.changes = relauncher_.changes(),
                                                  .number = relauncher_.attempts_made()},
                  .failed = result.failed,
                  .stop_signal = result.evidence.stop_signal};
  try_to(job_, "find the checkpoints", [&] { relauncher_.note_attempt(result); });
  auto& diagnosis = verdict.attempt->diagnosis;
  if (!circumstances.for_new_node) diagnosis = diagnose(result);
  if (!diagnosis && !result.failed) {
    if (auto warning = diagnosis::find_swallowed_error(result.evidence))
      verdict.attempt->warnings.push_back(std::move(*warning));
  }
  if (diagnosis && result.failed) cluster::focus_on_culprit(result.evidence, *diagnosis);
  if (diagnosis && !circumstances.absent_node.empty()) diagnosis->host = circumstances.absent_node;
  try_to(job_, "decide what follows the attempt", [&] {
    if (circumstances.for_new_node) {
      verdict.again = relauncher_.prepare_reform(result);
    } else if (result.failed && !result.unrunnable && circumstances.may_relaunch) {
      verdict.again = relauncher_.prepare_next(result, *diagnosis, circumstances.enough_nodes_left);
    }
    if (verdict.again) scheduler_.remember();
  });
  if (circumstances.for_new_node) {
    verdict.failed = !verdict.again;
    if (verdict.failed) {
      diagnosis = {.cause = model::Cause::rendezvous_failure,
                   .confidence = model::Confidence::high,
                   .headline = "the job was stopped to take in a node, and could not start again",
                   .summary = "The job was stopped to take in a node, and could not start again."};
    }
  }
  verdict.unrunnable = result.unrunnable && relauncher_.attempts_made() == 0 && diagnosis &&
                       diagnosis->cause == model::Cause::usage_error;
  verdict.exit_status = exit_status(result, verdict);
  verdict.attempt->evidence = std::move(result.evidence);
  return verdict;
}

int Judge::exit_status(const AttemptResult& last, const Verdict& verdict) const {
  if (verdict.stop_signal) return 128 + *verdict.stop_signal;
  if (!verdict.failed) return 0;
  if (verdict.unrunnable) return 2;
  if (const auto mapped = relauncher_.decision().exit_status) return *mapped;
  if (job_.options.wrap && !last.evidence.ranks.empty()) {
    const auto& command = last.evidence.ranks.front();
    if (command.exit && !command.stopped_by_us) return command.exit->shell_status();
  }
  return 1;
}

}  // namespace safelaunch::supervisor
