#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "safelaunch/model/cpu_topology.hpp"

namespace safelaunch::gpu {

/// The CPUs that this process may run on, from hwloc. Empty if hwloc cannot tell.
model::CpuTopology read_cpu_topology();

/// The NUMA node of a PCI device, under the root folder that holds sys/.
std::optional<int> numa_node_of(const std::string& pci_address, const std::filesystem::path& root);

}  // namespace safelaunch::gpu
