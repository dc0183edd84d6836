#pragma once

#include "safelaunch/doctor/gpu_checks.hpp"
#include "safelaunch/doctor/subject.hpp"

namespace safelaunch::doctor {

/// What python/examine_torch.py found out, as far as it got.
struct TorchFacts {
  std::string python;
  std::string python_version;
  bool installed = false;
  std::string version;
  /// The CUDA that it was built with, "12.4"; empty for a build without.
  std::string cuda;
  std::string hip;

  bool imported = false;
  std::string import_error;
  /// "sm_80", "compute_90".
  std::vector<std::string> architectures;
  std::optional<bool> has_nccl;
  std::vector<int> nccl_built;
  std::vector<int> nccl_loaded;
  /// Empty where NCCL is linked into torch.
  std::string nccl_path;
  /// Other copies that LD_PRELOAD and LD_LIBRARY_PATH lead to.
  std::vector<std::string> other_nccls;
  std::optional<bool> cuda_available;
  std::string cuda_warning;

  /// Why the script did not get to its end, as a predicate: "died of SIGSEGV".
  std::string interruption;
  bool timed_out = false;
};

/// Runs the job's Python. Without `import_torch` it only reads torch's version file.
TorchFacts read_torch_facts(const Subject& subject, bool import_torch);

model::Check check_python(const TorchFacts& torch);
model::Check check_torch_cuda(const TorchFacts& torch, const GpuFacts& gpus);
model::Check check_torch_driver(const TorchFacts& torch, const GpuFacts& gpus);
model::Check check_torch_architecture(const TorchFacts& torch, const GpuFacts& gpus);
model::Check check_nccl_library(const TorchFacts& torch);

}  // namespace safelaunch::doctor
