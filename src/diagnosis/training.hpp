#pragma once

#include "safelaunch/model/diagnosis.hpp"
#include "safelaunch/model/evidence.hpp"

namespace safelaunch::diagnosis {

/// Adds the step that was under way, the culprit's batch and the newest checkpoint.
void add_training(const model::Evidence& evidence, model::Diagnosis& diagnosis);

}  // namespace safelaunch::diagnosis
