#pragma once

#include <map>
#include <string>
#include <vector>

#include "safelaunch/policy/script.hpp"

namespace safelaunch::policy {

/// A new value for a setting, wherever the old one is in force.
struct Assignment {
  /// The setting's name as the script spells it.
  std::string spelling;
  std::string value;
  /// If the script lacks the setting, it is added in the place and form of this other one.
  std::string beside;

  bool operator==(const Assignment&) const = default;
};

/// By the setting's normal name.
using Assignments = std::map<std::string, Assignment>;

struct Rewritten {
  std::vector<std::string> arguments;
  /// The text of each changed copy of a config file, by the path at which `arguments` expect it.
  std::map<std::string, std::string> files;
};

/// The script's arguments with the assignments made, and nothing else changed.
Rewritten rewrite(const Script& script, const Assignments& assignments, const std::string& copies_folder);

/// `assignment` as someone would make it by hand: "--batch_size 4", or "batch_size: 4 in train.yaml".
std::string describe(const Script& script, const std::string& name, const Assignment& assignment);

}  // namespace safelaunch::policy
