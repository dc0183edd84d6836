#pragma once

#include "safelaunch/doctor/gpu_checks.hpp"
#include "safelaunch/model/check.hpp"
#include "safelaunch/model/host.hpp"

namespace safelaunch::doctor {

/// `ranks` is how many are likely to run here.
model::Check check_shared_memory(bool exists, const std::optional<model::SpaceReading>& space, size_t ranks);
model::Check check_memory(const std::optional<model::MemoryReading>& memory,
                          const std::optional<model::CgroupReading>& cgroup, size_t ranks);
model::Check check_disks(const std::vector<model::SpaceReading>& disks);
model::Check check_limits(const model::LimitReading& limits,
                          const std::optional<model::CgroupReading>& cgroup, size_t ranks);

/// The Xids that the kernel has logged since boot for the job's GPUs. Nothing where the log is closed to us.
model::Check check_logged_xids(const std::optional<std::vector<std::string>>& kernel_log,
                               const GpuFacts& gpus);

}  // namespace safelaunch::doctor
