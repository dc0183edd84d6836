#pragma once

#include <string>
#include <string_view>

#include "safelaunch/model/evidence.hpp"

namespace safelaunch::bundle {

/// Where a run directory and a bundle keep the evidence of an attempt.
std::string evidence_file_name(int attempt);

/// Keeps the harmless variables of CUDA, NCCL and torch, which are all that a diagnosis reads.
void drop_unread_variables(model::Evidence& evidence);

std::string evidence_json(const model::Evidence& evidence);

/// Unknown fields are ignored. Throws std::runtime_error with the reason.
model::Evidence parse_evidence(std::string_view json);

}  // namespace safelaunch::bundle
