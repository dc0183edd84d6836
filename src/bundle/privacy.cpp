#include "safelaunch/bundle/privacy.hpp"

#include <ranges>
#include <utility>

#include "safelaunch/bundle/codec.hpp"
#include "safelaunch/bundle/evidence_file.hpp"
#include "safelaunch/bundle/limits.hpp"
#include "safelaunch/util/nesting.hpp"

namespace safelaunch::bundle {
namespace {

/// The strings of model values, by how they must be treated.
struct Strings {
  std::vector<std::string*> texts;
  /// Names of members.
  std::vector<std::string*> sources;
  std::vector<std::vector<std::string>*> commands;
  std::vector<std::pair<std::string_view, std::string*>> settings;

  template <typename Value>
  void gather(Value& value, std::string_view field = {}) {
    if constexpr (std::same_as<Value, std::string>) {
      if (field != "signature") (field == "source" ? sources : texts).push_back(&value);
    } else if constexpr (Plain<Value> || std::is_enum_v<Value> || std::same_as<Value, util::Seconds> ||
                         std::same_as<Value, std::set<model::Hint>>) {
      return;
    } else if constexpr (Optional<Value>) {
      if (value) gather(*value);
    } else if constexpr (Table<Value>) {
      for (auto& [name, item] : value) {
        if constexpr (std::same_as<Value, model::Environment>) {
          if (field == "environment") settings.emplace_back(name, &item);
        }
        gather(item);
      }
    } else if constexpr (std::ranges::range<Value>) {
      if constexpr (std::same_as<Value, std::vector<std::string>>) {
        if (field == "command" || field == "argv") commands.push_back(&value);
      }
      for (auto& item : value) gather(item);
    } else {
      each_field(value, [this](const char* name, auto& member) { this->gather(member, name); });
    }
  }

  void gather_attempt(model::AttemptRecord& attempt) {
    gather(attempt.evidence);
    gather(attempt.diagnosis);
    gather(attempt.changes);
    gather(attempt.warnings);
    for (auto& change : attempt.changes) {
      for (auto& [name, from, to] : change.settings) {
        if (from) settings.emplace_back(name, &*from);
        if (to) settings.emplace_back(name, &*to);
      }
    }
  }

  void gather_report(model::Report& report) {
    for (auto& attempt : report.attempts) gather_attempt(attempt);
    gather(report.diagnosis);
    gather(report.stop_reason);
    gather(report.run_id);
  }

  void redact_with(Redactor& redactor) const {
    for (auto* command : commands) redactor.hide_arguments(*command);
    for (const auto& [name, value] : settings) redactor.hide_setting(name, *value);
    redactor.redact(texts);
  }
};

/// An empty object for a launch.json that is damaged or past a limit.
Json parse_launch(std::string_view text) {
  try {
    if (count_json_values(text) <= most_json_values) return Json::parse(util::checked_json(text));
  } catch (const std::exception&) {
    return Json::object();
  }
  return Json::object();
}

/// Of a launch.json, or of one of its processes.
model::Environment variables_in(const Json& holder) {
  model::Environment variables;
  if (!holder.contains("environment")) return variables;
  for (const auto& item : holder["environment"].items()) {
    if (item.value().is_string() && item.value().get<std::string>() != redacted)
      variables[item.key()] = item.value().get<std::string>();
  }
  return variables;
}

void hide_variables_in(Json& holder) {
  if (!holder.contains("environment")) return;
  for (const auto& item : holder["environment"].items()) {
    if (!model::is_harmless_variable(item.key())) item.value() = redacted;
  }
}

}  // namespace

void narrow_environments(Redactor& redactor, model::Evidence& evidence) {
  for (auto* environment : {&evidence.environment, &evidence.workload.environment}) {
    for (const auto& [name, value] : *environment) redactor.learn_setting(name, value);
  }
  for (const auto& variable : std::exchange(evidence.variables_set_by_job, {}))
    redactor.learn_environment({variable});
  drop_unread_variables(evidence);
}

void hide_launch_variables(Redactor& redactor, std::vector<Member>& members) {
  for (auto& [name, text] : members) {
    if (!name.ends_with("/launch.json")) continue;
    Json launch = parse_launch(text);
    redactor.learn_environment(variables_in(launch));
    hide_variables_in(launch);
    if (launch.contains("processes")) std::ranges::for_each(launch["processes"], hide_variables_in);
    text = launch.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  }
}

void redact(Redactor& redactor, model::Evidence& evidence) {
  narrow_environments(redactor, evidence);
  Strings strings;
  strings.gather(evidence);
  strings.redact_with(redactor);
}

void redact(Redactor& redactor, model::Diagnosis& diagnosis) {
  Strings strings;
  strings.gather(diagnosis);
  strings.redact_with(redactor);
}

void redact(Redactor& redactor, model::AttemptRecord& attempt) {
  narrow_environments(redactor, attempt.evidence);
  Strings strings;
  strings.gather_attempt(attempt);
  strings.redact_with(redactor);
}

void redact(Redactor& redactor, model::Report& report) {
  std::vector<Member> none;
  redact(redactor, report, none);
}

void redact(Redactor& redactor, model::Report& report, std::vector<Member>& members) {
  for (auto& attempt : report.attempts) narrow_environments(redactor, attempt.evidence);
  Strings strings;
  strings.gather_report(report);
  for (auto& [name, text] : members) {
    if (!report::is_flight_record(name)) strings.texts.push_back(&text);
  }
  strings.redact_with(redactor);
  for (auto& [name, text] : members) {
    if (report::is_flight_record(name)) redactor.mask(text);
  }
}

void rename_sources(model::Report& report, const std::map<std::string, std::string>& names) {
  Strings strings;
  strings.gather_report(report);
  for (auto* source : strings.sources) {
    if (const auto found = names.find(*source); found != names.end()) *source = found->second;
  }
}

void anonymize(Anonymizer anonymizer, model::Report& report, std::vector<Member>& members) {
  Strings strings;
  strings.gather_report(report);
  anonymizer.add_report(report);
  for (const auto* text : strings.texts) anonymizer.learn(*text);
  for (auto& [name, text] : members) {
    if (name.starts_with("node_")) anonymizer.add_host(name.substr(5, name.find('/') - 5));
    anonymizer.learn(text);
    // It may come from another node, with another user.
    if (name.ends_with("/launch.json")) anonymizer.add_environment(variables_in(parse_launch(text)));
  }
  for (auto* text : strings.texts) *text = anonymizer.apply(*text);
  for (auto* source : strings.sources) *source = anonymizer.apply_to_name(*source);
  for (auto& [name, text] : members) {
    text = anonymizer.apply(text, report::is_flight_record(name));
    name = anonymizer.apply_to_name(name);
  }
}

}  // namespace safelaunch::bundle
