#pragma once

#include <optional>
#include <string>
#include <vector>

namespace safelaunch::model {

/// One option or variable that a relaunch gave another value. An absent side means that it was not set.
struct ChangedSetting {
  std::string name;
  std::optional<std::string> from;
  std::optional<std::string> to;

  bool operator==(const ChangedSetting&) const = default;
};

/// How an attempt differs from the one before it.
struct Change {
  /// The policy's action, or "resume" or "start-over".
  std::string action;
  /// A phrase that follows "relaunch": "with batch 4 x accumulation 4 (was 8 x 2)".
  std::string summary;
  std::vector<ChangedSetting> settings;

  bool operator==(const Change&) const = default;
};

}  // namespace safelaunch::model
