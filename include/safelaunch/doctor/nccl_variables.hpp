#pragma once

#include <filesystem>

#include "safelaunch/model/check.hpp"
#include "safelaunch/model/workload.hpp"

namespace safelaunch::doctor {

/// The environment, filled up from the user's and then the system's nccl.conf, as NCCL does it.
model::Environment read_nccl_settings(model::Environment environment, const std::filesystem::path& root);

model::Check check_nccl_variables(const model::Environment& settings);

}  // namespace safelaunch::doctor
