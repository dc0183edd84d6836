#pragma once

#include "safelaunch/plan/make_plan.hpp"

namespace safelaunch::launcher {

/// Runs the doctor's quick checks for this job, and prints its problems. False if one is a failure.
bool passes_preflight(const plan::Options& options, const plan::Site& site, const model::Plan& plan);

}  // namespace safelaunch::launcher
