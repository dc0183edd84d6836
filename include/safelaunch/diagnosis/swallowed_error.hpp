#pragma once

#include "safelaunch/model/evidence.hpp"
#include "safelaunch/model/warning.hpp"

namespace safelaunch::diagnosis {

/// For an attempt that ended with status 0: a grave error that a rank printed, and after which it did no more
/// work.
std::optional<model::Warning> find_swallowed_error(const model::Evidence& evidence);

}  // namespace safelaunch::diagnosis
