#pragma once

#include <cstddef>
#include <vector>

#include "safelaunch/model/cpu_topology.hpp"

namespace safelaunch::plan {

/// torchrun's modes.
enum class NumaMode { node, socket, exclusive, core_complex };

/// The CPUs for the worker of one of the job's GPUs, given the NUMA node of each. Sorted; empty where
/// this process may use too few CPUs on that node.
std::vector<int> cpus_near_gpu(NumaMode mode, const model::CpuTopology& topology,
                               const std::vector<int>& node_of_each_gpu, size_t gpu);

}  // namespace safelaunch::plan
