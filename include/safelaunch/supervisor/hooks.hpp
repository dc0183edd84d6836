#pragma once

#include "safelaunch/policy/policy.hpp"
#include "safelaunch/supervisor/job_context.hpp"

namespace safelaunch::supervisor {

/// Runs the hooks for `event` one after another, while no attempt is running. A stop signal ends them.
void run_hooks(JobContext& job, const std::vector<policy::Hook>& hooks, policy::HookEvent event,
               model::Cause cause);

}  // namespace safelaunch::supervisor
