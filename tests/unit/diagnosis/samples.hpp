#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "safelaunch/diagnosis/diagnose.hpp"
#include "safelaunch/logs/scanner.hpp"
#include "safelaunch/util/file.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::samples {

inline const logs::Signatures& signatures() {
  static const logs::Signatures builtin;
  return builtin;
}

inline model::LogDigest digest_of(std::string_view text, logs::Source source = {.name = "log"}) {
  logs::Scanner scanner(signatures(), std::move(source));
  scanner.feed(text);
  return scanner.finish();
}

inline std::optional<model::Diagnosis> diagnose_text(std::string_view text) {
  return diagnosis::diagnose({.logs = {digest_of(text)}});
}

/// "gpu-oom.2", "killed.null" or "none.null".
inline std::string verdict_of(const std::optional<model::Diagnosis>& diagnosis) {
  if (!diagnosis) return "none.null";
  return std::string(name_of(diagnosis->cause)) + "." +
         (diagnosis->rank ? std::to_string(*diagnosis->rank) : "null");
}

/// A file of tests/logs, whose name is CAUSE.RANK.WHAT.log.
struct Sample {
  std::string name;
  std::string verdict;
  std::string text;
};

inline const std::vector<Sample>& all() {
  static const auto samples = [] {
    std::vector<Sample> found;
    for (const auto& entry : std::filesystem::directory_iterator(SAFELAUNCH_SOURCE_DIR "/tests/logs")) {
      const auto& path = entry.path();
      found.push_back({path.filename(), path.stem().stem(), util::read_file(path).value()});
    }
    std::ranges::sort(found, {}, &Sample::name);
    return found;
  }();
  return samples;
}

}  // namespace safelaunch::samples
