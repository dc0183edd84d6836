#pragma once

#include "safelaunch/model/gpu.hpp"
#include "safelaunch/model/workload.hpp"

namespace safelaunch::plan {

/// Which GPUs a job gets, as CUDA_VISIBLE_DEVICES names them.
struct GpuChoice {
  /// Nothing means all, unlisted.
  std::optional<std::vector<std::string>> gpus;
  std::vector<std::string> spares;
  /// Whether `gpus` differs from what the job would inherit.
  bool narrowed = false;
  /// Whether the numbers are physical ones, which CUDA must be told.
  bool physical_order = false;
};

/// The values of --gpus and --spare-gpus; empty where not given.
struct GpuRequest {
  std::string gpus;
  std::string spares;
};

/// The variable that limits this job's GPUs: AMD's builds of torch read one of their own first.
std::string visibility_variable(const model::Environment& inherited);

/// Whether choose_gpus() would use an inventory. If not, it may be given an empty one.
bool choice_needs_inventory(const GpuRequest& request, const model::Environment& inherited);

/// Throws util::UsageError for a GPU that the job may not use, or that does not exist.
GpuChoice choose_gpus(const GpuRequest& request, const model::Environment& inherited,
                      const model::GpuInventory& inventory);

/// The variables to set so that a process sees exactly these GPUs.
model::Environment variables_showing(const std::vector<std::string>& gpus, const GpuChoice& choice,
                                     const model::Environment& inherited);

/// The environment in which a process sees exactly these GPUs.
model::Environment showing(const std::vector<std::string>& gpus, const GpuChoice& choice,
                           const model::Environment& environment);

}  // namespace safelaunch::plan
