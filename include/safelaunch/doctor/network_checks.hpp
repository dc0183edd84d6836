#pragma once

#include <filesystem>
#include <vector>

#include "safelaunch/model/check.hpp"
#include "safelaunch/model/workload.hpp"

namespace safelaunch::doctor {

struct Interface {
  std::string name;
  std::string address;
};

/// Those that are up and have an address, in the kernel's order.
std::vector<Interface> read_interfaces();

/// The one that NCCL would take for its sockets.
std::optional<Interface> nccl_interface(const std::vector<Interface>& interfaces,
                                        const model::Environment& settings);

model::Check check_network_interface(const std::vector<Interface>& interfaces,
                                     const model::Environment& settings);

/// Asks the system's resolver, which may take long.
model::Check check_hostname();

model::Check check_infiniband(const std::filesystem::path& root, const model::Environment& settings,
                              std::optional<uint64_t> locked_memory_limit);

}  // namespace safelaunch::doctor
