#pragma once

#include "safelaunch/model/plan.hpp"
#include "safelaunch/plan/make_plan.hpp"

namespace safelaunch::plan {

/// Gives each process its GPUs under --pin, and its CPUs under --numa-binding. Throws util::UsageError where
/// there are too few GPUs for --pin rank.
void pin_processes(const Options& options, const model::Workload& workload, const Site& site,
                   model::Plan& plan);

/// What the user should know of a plan's pinning before it runs.
std::vector<std::string> pinning_warnings(const Options& options, const model::Plan& plan);

}  // namespace safelaunch::plan
