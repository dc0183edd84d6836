#pragma once

#include <nlohmann/json.hpp>

#include "safelaunch/model/check.hpp"
#include "safelaunch/model/gpu.hpp"

namespace safelaunch::report {

nlohmann::ordered_json json_of_checks(const std::vector<model::Check>& checks);

/// One entry for each of the job's GPUs.
nlohmann::ordered_json json_of_gpus(const std::optional<model::GpuEvidence>& evidence);

}  // namespace safelaunch::report
