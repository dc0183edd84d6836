#include "safelaunch/process/environment.hpp"

#include <unistd.h>

#include "safelaunch/util/text.hpp"

namespace safelaunch::process {

model::Environment current_environment() {
  model::Environment environment;
  for (char** entry = ::environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const size_t equals = text.find('='); equals != std::string_view::npos) {
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return environment;
}

std::optional<std::filesystem::path> find_program(const std::string& name,
                                                  const model::Environment& environment) {
  const auto folders = name.find('/') != std::string::npos
                           ? std::vector<std::string>{""}
                           : util::split(model::lookup(environment, "PATH").value_or("/bin:/usr/bin"), ':');
  for (const auto& folder : folders) {
    auto path = std::filesystem::path(folder) / name;
    std::error_code ignored;
    if (std::filesystem::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0) return path;
  }
  return std::nullopt;
}

}  // namespace safelaunch::process
