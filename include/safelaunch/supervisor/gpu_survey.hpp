#pragma once

#include "safelaunch/plan/make_plan.hpp"

namespace safelaunch::supervisor {

/// Fills in the site's GPUs, and the CPUs near them. It asks the driver only where the options need that.
/// Throws util::UsageError.
void survey_gpus(const plan::Options& options, plan::Site& site);

}  // namespace safelaunch::supervisor
