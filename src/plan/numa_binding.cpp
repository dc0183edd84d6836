#include "safelaunch/plan/numa_binding.hpp"

#include <algorithm>
#include <map>

namespace safelaunch::plan {
namespace {

using CpuGroups = std::vector<std::vector<int>>;

CpuGroups group_cpus_of_node(const model::CpuTopology& topology, int node, int model::Cpu::* part) {
  std::map<int, std::vector<int>> by_part;
  for (const model::Cpu& cpu : topology) {
    if (cpu.numa_node == node) by_part[cpu.*part].push_back(cpu.id);
  }
  CpuGroups groups;
  for (auto& [ignored, cpus] : by_part) groups.push_back(std::move(cpus));
  return groups;
}

/// Where the cores do not divide evenly, the first GPUs get one more.
std::vector<int> share_of_cores(const CpuGroups& cores, size_t place, size_t sharers) {
  std::vector<int> cpus;
  if (cores.size() < sharers) return cpus;
  const auto first_core = [&](size_t of) {
    return (of * (cores.size() / sharers)) + std::min(of, cores.size() % sharers);
  };
  for (size_t core = first_core(place); core < first_core(place + 1); ++core) {
    cpus.insert(cpus.end(), cores[core].begin(), cores[core].end());
  }
  return cpus;
}

}  // namespace

std::vector<int> cpus_near_gpu(NumaMode mode, const model::CpuTopology& topology,
                               const std::vector<int>& node_of_each_gpu, size_t gpu) {
  const int node = node_of_each_gpu.at(gpu);
  const auto local = std::ranges::find(topology, node, &model::Cpu::numa_node);
  if (local == topology.end()) return {};
  const auto sharers = static_cast<size_t>(std::ranges::count(node_of_each_gpu, node));
  const auto place = static_cast<size_t>(
      std::count(node_of_each_gpu.begin(), node_of_each_gpu.begin() + static_cast<ptrdiff_t>(gpu), node));

  std::vector<int> cpus;
  if (mode == NumaMode::exclusive) {
    cpus = share_of_cores(group_cpus_of_node(topology, node, &model::Cpu::core), place, sharers);
  } else if (mode == NumaMode::core_complex) {
    CpuGroups caches = group_cpus_of_node(topology, node, &model::Cpu::last_level_cache);
    std::ranges::stable_sort(caches, std::greater{}, [](const auto& cache) { return cache.size(); });
    cpus = caches[place % caches.size()];
  } else {
    for (const model::Cpu& cpu : topology) {
      if (mode == NumaMode::node ? cpu.numa_node == node : cpu.socket == local->socket)
        cpus.push_back(cpu.id);
    }
  }
  std::ranges::sort(cpus);
  return cpus;
}

}  // namespace safelaunch::plan
