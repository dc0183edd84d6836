#pragma once

#include <optional>
#include <vector>

#include "safelaunch/model/evidence.hpp"

// What a PastAttempt takes from an attempt's evidence.
namespace safelaunch::policy {

/// As a shell would report them. A wrapped command's own status counts, whichever of its ranks failed.
std::vector<int> culprit_statuses(const model::Evidence& evidence, const model::Diagnosis& diagnosis);

/// How long it ran before things went wrong.
util::Seconds healthy_time(const model::Evidence& evidence, const model::Diagnosis& diagnosis,
                           std::optional<util::Seconds> hang_timeout);

}  // namespace safelaunch::policy
