#pragma once

#include <gmock/gmock.h>

#include <map>
#include <string>
#include <vector>

#include "safelaunch/policy/relaunch.hpp"
#include "safelaunch/util/error.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::policy {

using model::Cause;
using model::Hint;
using testing::ElementsAre;
using testing::HasSubstr;
using Files = std::map<std::string, std::string>;

inline Policy load_from(const Files& files, const std::string& name = "p.toml") {
  return load_policy(name, [&](const std::string& path) {
    if (!files.contains(path)) throw util::UsageError("cannot read " + path);
    return files.at(path);
  });
}

inline Policy preset(const std::string& name) { return load_from({}, name); }
inline Policy auto_with(const std::string& toml) {
  return load_from({{"p.toml", "format = 1\nextends = 'auto'\n" + toml}});
}

/// Plays a run of two ranks without any process: each fail() ends an attempt and asks for a decision.
struct Job {
  explicit Job(const std::string& command, Policy chosen = preset("auto")) : policy(std::move(chosen)) {
    facts.workload.command = util::split(command, ' ');
    facts.script = Script(facts.workload.command);
    facts.world_size = 2;
    facts.probe_answers = true;
  }

  Job& with_files(const std::vector<std::pair<std::string, std::string>>& files) {
    std::vector<ConfigFile> configs;
    configs.reserve(files.size());
    for (const auto& [path, text] : files) configs.push_back(parse_config(path, text));
    facts.script = Script(facts.workload.command, configs);
    return *this;
  }

  Job& with_parser(const std::vector<ParsedOption>& options) {
    facts.script = Script(facts.workload.command, facts.script.configs(), options);
    return *this;
  }

  Job& with_checkpoint(const std::string& path, const std::string& defect = "",
                       const std::string& format = "transformers") {
    const auto time = static_cast<double>(facts.checkpoints.size() + 1);
    facts.checkpoints.push_back({format, path, "/out", time, defect});
    if (defect.empty()) checkpointed_at = time;
    return *this;
  }

  Decision fail(const model::Diagnosis& diagnosis, double healthy_seconds = 1, int status = 1) {
    history.push_back({last.adjustments,
                       last.remedy,
                       diagnosis,
                       {status},
                       util::Seconds(healthy_seconds),
                       checkpointed_at});
    last = decide(policy, history, facts);
    return last;
  }
  Decision fail(Cause cause, std::set<Hint> hints = {}) {
    return fail({.cause = cause, .hints = std::move(hints)});
  }

  [[nodiscard]] Launch launch() const { return prepare_launch(last.adjustments, facts, "/run"); }

  /// The next command, or why there is none.
  std::string after(Cause cause) {
    return fail(cause).relaunch ? util::join(launch().workload.command, " ") : "stop: " + last.reason;
  }

  Policy policy;
  Facts facts;
  std::vector<PastAttempt> history;
  Decision last;
  double checkpointed_at = 0;
};

}  // namespace safelaunch::policy
