#pragma once

#include <functional>

#include "safelaunch/doctor/subject.hpp"
#include "safelaunch/model/check.hpp"
#include "safelaunch/model/diagnosis.hpp"
#include "safelaunch/model/evidence.hpp"

namespace safelaunch::doctor {

/// The checks that neither import torch nor put work on a GPU.
std::vector<model::Check> quick_checks(const Subject& subject);

/// Every check. `progress` is told of each step that may take a while.
std::vector<model::Check> all_checks(const Subject& subject,
                                     const std::function<void(const std::string&)>& progress);

/// The quick checks that bear on this failure. They use what the attempt learnt of torch and the GPUs, start
/// no process, and are given a tenth of a second.
std::vector<model::Check> checks_after_failure(const Subject& subject, const model::Diagnosis& diagnosis,
                                               const model::Evidence& evidence);

}  // namespace safelaunch::doctor
