#include "safelaunch/diagnosis/diagnose.hpp"

#include <algorithm>
#include <cctype>

#include "failure.hpp"
#include "nodes.hpp"
#include "restarts.hpp"
#include "safelaunch/diagnosis/gpu_findings.hpp"
#include "stall.hpp"
#include "training.hpp"
#include "whereabouts.hpp"

namespace safelaunch::diagnosis {
namespace {

model::Diagnosis titled(Cause cause, const std::string& headline) {
  model::Diagnosis diagnosis{
      .cause = cause, .confidence = Confidence::high, .headline = headline, .summary = headline + "."};
  diagnosis.summary[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(diagnosis.summary[0])));
  return diagnosis;
}

std::optional<model::Diagnosis> diagnose_failures(const model::Evidence& evidence) {
  const auto failed = [](const model::RankEvidence& rank) { return rank.exit && !rank.exit->ok(); };
  const bool live = !evidence.ranks.empty() || !evidence.nodes.empty();
  if (live && std::ranges::none_of(evidence.ranks, failed)) return std::nullopt;

  const Roster roster(evidence);
  Failures failures = failures_in_logs(evidence, roster);
  add_live_failures(evidence, failures);
  add_departures(evidence, roster, failures);
  mark_effects(failures);

  auto root = find_root(evidence, failures);
  if (!root) {
    const auto sign = live ? std::nullopt : find_faint_sign(evidence);
    if (!sign) return std::nullopt;
    auto diagnosis = describe(evidence, roster, {}, *sign, {});
    advise(evidence, *sign, diagnosis);
    return diagnosis;
  }
  const auto node = seen_on_node_of(evidence, root->rank);
  const auto& machine = node ? *node : evidence;
  refine_root(machine, failures, *root);
  const Blame blame = assign_blame(evidence, roster, failures, *root);
  explain_by_mention(evidence, failures, *root);
  auto diagnosis = describe(evidence, roster, failures, *root, blame);
  advise(machine, *root, diagnosis);
  locate_timeout(evidence, diagnosis);
  return diagnosis;
}

/// A rank can fail and then not exit, as when a thread keeps it alive. The hang is then only a symptom.
model::Diagnosis diagnose_hang(const model::Evidence& evidence) {
  auto hang = diagnose_stall(evidence);
  const auto raised_and_stayed = [&](const model::RankEvidence& rank) {
    const auto* raised = unresolved_exception(rank);
    return rank.rank == hang.rank && raised != nullptr && raised->fatal;
  };
  if (std::ranges::none_of(evidence.ranks, raised_and_stayed)) return hang;
  auto failure = diagnose_failures(evidence);
  if (!failure || failure->rank != hang.rank) return hang;
  failure->details.emplace_back("Its process did not exit after that, so the job hung.");
  return *failure;
}

std::optional<model::Diagnosis> diagnose_attempt(const model::Evidence& evidence) {
  if (const auto& failure = evidence.launch_failure) {
    auto diagnosis = titled(failure->cause, failure->message);
    if (!failure->advice.empty()) diagnosis.advice = {failure->advice};
    return diagnosis;
  }
  if (evidence.stop_signal) {
    auto diagnosis = titled(Cause::terminated, "the job was stopped from outside by " +
                                                   model::signal_name(*evidence.stop_signal));
    if (evidence.stall) {
      // People, and time limits, stop a job because it hangs.
      const auto hang = diagnose_stall(evidence);
      diagnosis.headline += ", after " + util::format_duration(evidence.stall->length) + " without progress";
      diagnosis.evidence = hang.evidence;
      diagnosis.details = hang.details;
      diagnosis.advice = hang.advice;
    }
    return diagnosis;
  }
  auto diagnosis = evidence.stall ? diagnose_hang(evidence) : diagnose_failures(evidence);
  diagnosis = weigh_lost_nodes(evidence, std::move(diagnosis));
  if (diagnosis && diagnosis->cause != Cause::node_lost) {
    evidence.nodes.empty() ? add_gpu_findings(evidence, *diagnosis)
                           : add_gpu_findings_by_node(evidence, *diagnosis);
    const auto node = seen_on_node_of(evidence, diagnosis->rank);
    add_check_findings(node ? node->checks : evidence.checks, *diagnosis);
  }
  return diagnosis;
}

}  // namespace

std::optional<model::Diagnosis> diagnose(const model::Evidence& evidence) {
  const bool saved = evidence.ranks.empty() && evidence.nodes.empty();
  const auto last_attempt = saved ? without_restarted_attempts(evidence) : std::nullopt;
  auto diagnosis = diagnose_attempt(last_attempt ? *last_attempt : evidence);
  if (diagnosis) add_training(evidence, *diagnosis);
  if (diagnosis && std::ranges::any_of(evidence.ranks, &model::RankEvidence::status_was_hidden)) {
    diagnosis->details.emplace_back(
        "The script around Python still exited with status 0. A pipe such as `| tee` does that, unless the "
        "script has `set -o pipefail`.");
  }
  if (diagnosis && !evidence.nested_launcher.empty()) {
    // Whatever then went wrong, this comes first.
    diagnosis->advice.insert(diagnosis->advice.begin(),
                             "Each rank started a launcher of its own, so several copies of the job got in "
                             "each other's way. Start it "
                             "once: safelaunch --wrap -- " +
                                 evidence.nested_launcher);
  }
  return diagnosis;
}

}  // namespace safelaunch::diagnosis
