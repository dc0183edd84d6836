#include "safelaunch/report/json.hpp"

#include <nlohmann/json.hpp>

#include "gpu_json.hpp"
#include "nullable.hpp"
#include "overview.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::report {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const std::optional<model::Checkpoint>& checkpoint) {
  return checkpoint ? Json{{"path", checkpoint->path}, {"step", or_null(checkpoint->step)}} : Json();
}

Json json_of(const std::optional<model::Batch>& batch) {
  if (!batch) return {};
  return {{"indices", batch->indices.empty() ? Json() : Json(batch->indices)},
          {"shapes", batch->shapes},
          {"usual_shapes", batch->usual_shapes}};
}

/// The first step that every rank began, and the last that all of them finished.
std::pair<Json, Json> steps_of(const model::Evidence& evidence) {
  std::optional<int64_t> first;
  std::optional<int64_t> last;
  for (const auto& rank : evidence.ranks) {
    if (!rank.probe || !rank.probe->training || !rank.probe->training->first_step) continue;
    const auto& training = *rank.probe->training;
    first = std::max(first, training.first_step);
    last = last ? std::min(last, training.finished_steps) : training.finished_steps;
  }
  return {or_null(first), last >= first ? or_null(last) : Json()};
}

Json json_of(const std::optional<model::Diagnosis>& diagnosis) {
  if (!diagnosis) return {};
  Json evidence = Json::array();
  for (const auto& quote : diagnosis->evidence) {
    evidence.push_back({{"source", quote.source},
                        {"line", quote.line == 0 ? Json() : Json(quote.line)},
                        {"text", quote.text}});
  }
  return {{"cause", name_of(diagnosis->cause)},
          {"rank", or_null(diagnosis->rank)},
          {"host", or_null(diagnosis->host)},
          {"phase", name_of(diagnosis->phase)},
          {"confidence", name_of(diagnosis->confidence)},
          {"summary", diagnosis->summary},
          {"evidence", evidence},
          {"details", diagnosis->details},
          {"advice", diagnosis->advice},
          {"culprits", diagnosis->culprits},
          {"victims", diagnosis->victims},
          {"step", or_null(diagnosis->step)},
          {"total_steps", or_null(diagnosis->total_steps)},
          {"batch", json_of(diagnosis->batch)},
          {"checkpoint", json_of(diagnosis->checkpoint)}};
}

Json json_of(const model::RankEvidence& rank) {
  const bool signalled = rank.exit && rank.exit->signal != 0;
  return {{"rank", or_null(rank.rank)},
          {"local_rank", rank.local_rank},
          {"host", rank.host},
          {"pid", rank.pid == 0 ? Json() : Json(rank.pid)},
          {"gpu", or_null(rank.gpu)},
          {"exit_code", rank.exit && !signalled ? Json(rank.exit->code) : Json()},
          {"signal", signalled ? Json(model::signal_name(rank.exit->signal)) : Json()},
          {"core_dumped", rank.exit && rank.exit->core_dumped},
          {"stopped_by_launcher", rank.stopped_by_us.has_value()},
          {"killed_by_launcher", rank.killed_by_us},
          {"ended_after_seconds", or_null(rank.ended)},
          {"peak_memory_bytes", rank.peak_memory_bytes == 0 ? Json() : Json(rank.peak_memory_bytes)},
          {"versions", rank.probe ? Json(rank.probe->versions) : Json::object()},
          {"adapters_off", rank.probe ? Json(rank.probe->adapters_off) : Json::object()}};
}

Json json_of(const model::Change& change) {
  Json settings = Json::array();
  for (const auto& setting : change.settings) {
    settings.push_back(
        {{"name", setting.name}, {"from", or_null(setting.from)}, {"to", or_null(setting.to)}});
  }
  return {{"action", change.action}, {"summary", change.summary}, {"settings", settings}};
}

Json json_of(const model::NodeEvidence& node) {
  // Every node writes this of every other. Their samples are in the bundle.
  auto gpus = node.gpus;
  if (gpus) gpus->samples.clear();
  return {{"name", node.name},
          {"first_rank", node.first_rank},
          {"ranks", node.ranks},
          {"fate", fate_of(node)},
          {"lost_after_seconds", or_null(node.lost)},
          {"gpus", json_of_gpus(gpus)},
          {"checks", json_of_checks(node.checks)}};
}

Json json_of(const model::AttemptRecord& attempt, int number) {
  Json nodes = Json::array();
  for (const auto& node : attempt.evidence.nodes) nodes.push_back(json_of(node));
  Json changes = Json::array();
  for (const auto& change : attempt.changes) changes.push_back(json_of(change));
  Json ranks = Json::array();
  for (const auto& rank : attempt.evidence.ranks) ranks.push_back(json_of(rank));
  const auto [first_step, last_step] = steps_of(attempt.evidence);
  return {{"number", number},
          {"first_step", first_step},
          {"last_step", last_step},
          {"changes", changes},
          {"diagnosis", json_of(attempt.diagnosis)},
          {"ranks", ranks},
          {"nodes", nodes},
          {"gpus", json_of_gpus(attempt.evidence.gpus)},
          {"checks", json_of_checks(attempt.evidence.checks)}};
}

std::string dump(const Json& json) {
  // Workers' text need not be valid UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string report_json(const model::Report& report) {
  Json warnings = Json::array();
  for (const auto& attempt : report.attempts) {
    for (const auto& [kind, rank, step, summary] : attempt.warnings)
      warnings.push_back(
          {{"kind", kind}, {"rank", or_null(rank)}, {"step", or_null(step)}, {"summary", summary}});
  }
  Json json = {
      {"format", report_format},
      {"outcome", name_of(report.outcome)},
      {"exit_status", or_null(report.exit_status)},
      {"run_id", report.run_id},
      {"started_at", report.started_at},
      {"diagnosis", json_of(report.diagnosis)},
      {"stop_reason", or_null(report.stop_reason)},
      {"checkpoint", report.attempts.empty() ? Json() : json_of(report.attempts.back().evidence.checkpoint)},
      {"warnings", warnings},
      {"attempts", Json::array()}};
  if (!report.bundle.empty()) json["bundle"] = report.bundle;
  const std::string frame = dump(json);

  // One attempt at a time, since a tree of them all takes several times the memory of their text.
  constexpr std::string_view opening = "\n  \"attempts\": [";
  const size_t inside = frame.find(opening) + opening.size();
  std::string text = frame.substr(0, inside);
  for (size_t index = 0; index < report.attempts.size(); ++index) {
    if (index > 0) text += ',';
    const std::string attempt = dump(json_of(report.attempts[index], report.number_of(index)));
    for (const auto& line : util::split(util::trim(attempt), '\n')) text.append("\n    ").append(line);
  }
  if (!report.attempts.empty()) text += "\n  ";
  text += frame.substr(inside);
  return text;
}

std::string checks_json(const std::vector<model::Check>& checks) {
  return dump({{"format", report_format}, {"checks", json_of_checks(checks)}});
}

std::string diagnosis_json(const std::optional<model::Diagnosis>& diagnosis) {
  return dump({{"format", report_format},
               {"diagnosis", json_of(diagnosis)},
               {"checkpoint", diagnosis ? json_of(diagnosis->checkpoint) : Json()}});
}

}  // namespace safelaunch::report
