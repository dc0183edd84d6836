#include "safelaunch/gpu/topology.hpp"

#include <hwloc.h>

#include <algorithm>
#include <memory>

#include "safelaunch/util/file.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::gpu {
namespace {

model::Cpu place_of(hwloc_obj_t unit) {
  const int id = static_cast<int>(unit->os_index);
  model::Cpu cpu{.id = id, .core = id, .numa_node = std::max(hwloc_bitmap_first(unit->nodeset), 0)};
  for (hwloc_obj_t above = unit->parent; above != nullptr; above = above->parent) {
    const int first_cpu = hwloc_bitmap_first(above->cpuset);
    if (above->type == HWLOC_OBJ_CORE) cpu.core = first_cpu;
    if (hwloc_obj_type_is_dcache(above->type) != 0) cpu.last_level_cache = first_cpu;
    if (above->type == HWLOC_OBJ_PACKAGE) cpu.socket = first_cpu;
  }
  return cpu;
}

}  // namespace

model::CpuTopology read_cpu_topology() {
  // hwloc's own GPU discovery stays off, as it is by default: it would call NVML here, with no deadline.
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return {};
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology, hwloc_topology_destroy);
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> allowed(hwloc_bitmap_alloc(),
                                                                          hwloc_bitmap_free);
  if (hwloc_topology_load(topology) != 0 ||
      hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_THREAD) != 0) {
    return {};
  }
  model::CpuTopology cpus;
  hwloc_obj_t unit = nullptr;
  while ((unit = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, unit)) != nullptr) {
    if (hwloc_bitmap_isset(allowed.get(), unit->os_index) != 0) cpus.push_back(place_of(unit));
  }
  return cpus;
}

std::optional<int> numa_node_of(const std::string& pci_address, const std::filesystem::path& root) {
  const auto text = util::read_file(root / "sys/bus/pci/devices" / pci_address / "numa_node");
  const auto node = util::parse_number<int>(util::trim(text.value_or("")));
  if (!node) return std::nullopt;
  return std::max(*node, 0);  // A machine with one node says -1.
}

}  // namespace safelaunch::gpu
