#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "safelaunch/model/workload.hpp"

namespace safelaunch::process {

model::Environment current_environment();

/// The executable file that a shell would run for `name`.
std::optional<std::filesystem::path> find_program(const std::string& name,
                                                  const model::Environment& environment);

}  // namespace safelaunch::process
