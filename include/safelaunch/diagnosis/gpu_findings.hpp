#pragma once

#include "safelaunch/model/diagnosis.hpp"
#include "safelaunch/model/evidence.hpp"

namespace safelaunch::diagnosis {

/// Adds what the driver said of the GPUs. A hardware failure can replace the cause; all else only adds to it.
void add_gpu_findings(const model::Evidence& evidence, model::Diagnosis& diagnosis);

/// Adds the problems that the checks after the failure found.
void add_check_findings(const std::vector<model::Check>& checks, model::Diagnosis& diagnosis);

}  // namespace safelaunch::diagnosis
