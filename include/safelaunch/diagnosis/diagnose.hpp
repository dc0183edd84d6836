#pragma once

#include <optional>

#include "safelaunch/model/diagnosis.hpp"
#include "safelaunch/model/evidence.hpp"

namespace safelaunch::diagnosis {

/// Who failed first, and why. Nothing where the evidence shows no failure.
std::optional<model::Diagnosis> diagnose(const model::Evidence& evidence);

}  // namespace safelaunch::diagnosis
