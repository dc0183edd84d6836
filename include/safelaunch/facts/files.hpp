#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "safelaunch/policy/config_file.hpp"
#include "safelaunch/policy/policy.hpp"

namespace safelaunch::facts {

/// A preset, or a policy from disk. Throws util::UsageError.
policy::Policy read_policy(const std::string& name_or_path);

/// The YAML and JSON files that the arguments name, and then the DeepSpeed files that those name.
std::vector<policy::ConfigFile> read_configs(const std::vector<std::string>& arguments,
                                             const std::filesystem::path& directory);

}  // namespace safelaunch::facts
