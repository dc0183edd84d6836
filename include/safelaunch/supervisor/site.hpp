#pragma once

#include "safelaunch/plan/make_plan.hpp"

// What happens before anything starts. Each function throws util::UsageError.
namespace safelaunch::supervisor {

/// The Python that runs a script.
std::string script_interpreter(const model::Environment& environment);

plan::Site survey_site(const plan::Options& options, model::Environment environment);

/// The first attempt's plan, with a port that was free just now. Creates nothing.
model::Plan preview_plan(const plan::Options& options, const plan::Site& site);

/// Checks that each process's program and script exist.
void check_runnable(const plan::Options& options, const model::Plan& plan, const plan::Site& site);

}  // namespace safelaunch::supervisor
