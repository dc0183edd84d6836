#include "safelaunch/diagnosis/diagnose.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <csignal>

#include "safelaunch/util/text.hpp"

namespace safelaunch::diagnosis {
namespace {

using model::Cause;

model::Diagnosis titled(Cause cause, model::Confidence confidence, const std::string& headline) {
  model::Diagnosis diagnosis{
      .cause = cause, .confidence = confidence, .headline = headline, .summary = headline + "."};
  diagnosis.summary[0] = static_cast<char>(std::toupper(diagnosis.summary[0]));
  return diagnosis;
}

/// The "Type: text" line that closes the rank's last traceback.
std::string exception_of(const model::RankEvidence& rank) {
  if (!rank.recorded_error.empty()) return rank.recorded_error;
  for (auto line = rank.last_lines.rbegin(); line != rank.last_lines.rend(); ++line) {
    for (const std::string_view ending : {"Error: ", "Exception: "}) {
      const size_t found = line->text.find(ending);
      if (found != std::string::npos) return line->text.substr(line->text.rfind(' ', found) + 1);
    }
  }
  return {};
}

Cause cause_of(const model::Exit& exit, bool raised) {
  if (exit.signal == SIGSEGV) return Cause::segfault;
  if (exit.signal == SIGABRT) return Cause::abort;
  if (exit.signal == SIGKILL) return Cause::killed;
  if (exit.signal == SIGTERM || exit.signal == SIGINT || exit.signal == SIGHUP) return Cause::terminated;
  return exit.signal == 0 && raised ? Cause::python_exception : Cause::unknown;
}

}  // namespace

std::optional<model::Diagnosis> diagnose(const model::Evidence& evidence) {
  if (const auto& failure = evidence.launch_failure) {
    auto diagnosis = titled(failure->cause, model::Confidence::high, failure->message);
    if (!failure->advice.empty()) diagnosis.advice = {failure->advice};
    return diagnosis;
  }
  if (evidence.stop_signal) {
    return titled(Cause::terminated, model::Confidence::high,
                  "the job was stopped from outside by " + model::signal_name(*evidence.stop_signal));
  }

  const model::RankEvidence* first = nullptr;
  for (const auto& rank : evidence.ranks) {
    if (!rank.exit || rank.exit->ok() || rank.stopped_by_us) continue;
    if (first == nullptr || rank.ended < first->ended) first = &rank;
  }
  if (first == nullptr) return std::nullopt;

  const std::string exception = first->exit->signal == 0 ? exception_of(*first) : "";
  const std::string who = first->rank ? fmt::format("rank {}", *first->rank) : "the command";
  auto diagnosis = titled(cause_of(*first->exit, !exception.empty()), model::Confidence::low,
                          who + " " + (exception.empty() ? describe(*first->exit) : "raised " + exception));
  diagnosis.rank = first->rank;
  diagnosis.host = first->host;
  diagnosis.time = first->ended;
  const auto quoted = std::min<std::ptrdiff_t>(std::ssize(first->last_lines), 5);
  diagnosis.evidence.assign(first->last_lines.end() - quoted, first->last_lines.end());
  for (const auto& rank : evidence.ranks) {
    if (rank.rank && &rank == first) diagnosis.culprits.push_back(*rank.rank);
    if (rank.rank && rank.stopped_by_us) diagnosis.victims.push_back(*rank.rank);
  }
  if (!diagnosis.victims.empty()) {
    diagnosis.details.push_back("Stopped because of it: rank " + util::format_ranges(diagnosis.victims) +
                                ".");
  }
  return diagnosis;
}

}  // namespace safelaunch::diagnosis
