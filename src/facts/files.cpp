#include "safelaunch/facts/files.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "safelaunch/policy/script.hpp"
#include "safelaunch/util/error.hpp"
#include "safelaunch/util/file.hpp"

namespace safelaunch::facts {
namespace {

constexpr size_t most_configs = 16;

std::string read_policy_text(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored))
    throw util::UsageError(fmt::format("the policy {} is a folder", path));
  auto text = util::read_file(path, policy::largest_policy_bytes + 1);
  if (!text) {
    const auto reason = util::last_error().message();
    throw util::UsageError(fmt::format("cannot read the policy {}: {}", path, reason));
  }
  return std::move(*text);
}

}  // namespace

policy::Policy read_policy(const std::string& name_or_path) {
  return policy::load_policy(name_or_path, read_policy_text);
}

std::vector<policy::ConfigFile> read_configs(const std::vector<std::string>& arguments,
                                             const std::filesystem::path& directory) {
  std::vector<policy::ConfigFile> configs;
  const auto consider = [&](const std::string& path) {
    std::error_code ignored;
    if (configs.size() == most_configs || !policy::is_config_path(path) ||
        std::ranges::count(configs, path, &policy::ConfigFile::path) > 0 ||
        !std::filesystem::is_regular_file(directory / path, ignored)) {
      return;
    }
    auto text = util::read_file(directory / path, policy::largest_config_bytes + 1);
    configs.push_back(text ? policy::parse_config(path, std::move(*text))
                           : policy::ConfigFile{.path = path, .problem = util::last_error().message()});
  };
  const policy::Script script(arguments);
  for (const auto& setting : script.settings()) consider(setting.value);
  const policy::Script with_files(arguments, configs);
  for (const auto& setting : with_files.settings()) {
    if (setting.name.find("deepspeed") != std::string::npos) consider(setting.value);
  }
  return configs;
}

}  // namespace safelaunch::facts
