#pragma once

#include "safelaunch/model/plan.hpp"
#include "safelaunch/plan/options.hpp"

namespace safelaunch::plan {

/// The job's GPUs as CUDA_VISIBLE_DEVICES names them. Nothing means all, unlisted.
std::optional<std::vector<std::string>> job_gpus(const Options& options, const model::Environment& inherited);

/// Applies --pin and --gpus to one process.
void pin_gpus(const Options& options, const model::Environment& inherited, int nproc,
              model::ProcessPlan& process);

}  // namespace safelaunch::plan
