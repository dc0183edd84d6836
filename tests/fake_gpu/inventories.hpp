#pragma once

#include "safelaunch/model/gpu.hpp"

// Made-up machines for unit tests.
namespace safelaunch::fake {

inline constexpr uint64_t gib = uint64_t{1} << 30;

/// Idle 24 GiB GPUs with UUIDs "GPU-aa0", "GPU-aa1" and so on, two to a PCIe switch and four to a socket.
inline model::GpuInventory gpus(int count) {
  model::GpuInventory inventory{
      .driver = model::DriverState::ready, .driver_version = "550.54", .cuda_version = 12040};
  for (int i = 0; i < count; ++i) {
    inventory.gpus.push_back({.index = i,
                              .state = model::GpuState::ok,
                              .uuid = "GPU-aa" + std::to_string(i),
                              .name = "A5000",
                              .pci_address = "0000:" + std::to_string(10 + i) + ":00.0",
                              .architecture = 86,
                              .memory = model::GpuMemory{24 * gib, 0},
                              .utilization_percent = 0,
                              .processes = std::vector<model::GpuProcess>{},
                              .uncorrected_ecc_errors = 0});
    for (int other = 0; other < i; ++other) {
      using enum model::LinkKind;
      const auto kind = other / 2 == i / 2 ? pcie_switch : other / 4 == i / 4 ? numa_node : across_sockets;
      inventory.links.push_back({other, i, kind, true});
    }
  }
  return inventory;
}

inline void occupy(model::GpuInventory& inventory, int gpu, int pid, uint64_t bytes,
                   model::GpuProcess::Owner owner) {
  inventory.gpus[gpu].processes->push_back({.pid = pid, .bytes = bytes, .owner = owner});
  inventory.gpus[gpu].memory->used += bytes;
}

/// A job that sees these physical GPUs, before any reading.
inline model::GpuEvidence job_on(const std::vector<int>& physical) {
  model::GpuEvidence evidence;
  for (const int index : physical) evidence.visible.push_back({std::to_string(index), index});
  return evidence;
}

}  // namespace safelaunch::fake
