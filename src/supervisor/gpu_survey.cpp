#include "safelaunch/supervisor/gpu_survey.hpp"

#include <fmt/format.h>

#include "safelaunch/gpu/reader.hpp"
#include "safelaunch/gpu/topology.hpp"
#include "safelaunch/host/readings.hpp"
#include "safelaunch/plan/visible_gpus.hpp"
#include "safelaunch/util/error.hpp"

namespace safelaunch::supervisor {
namespace {

bool needs_inventory(const plan::Options& options, const model::Environment& inherited) {
  const std::string variable = plan::visibility_variable(inherited);
  if (variable != "CUDA_VISIBLE_DEVICES") return false;
  return options.nproc == "gpu" || options.nproc == "auto" || (options.numa_binding && !options.wrap) ||
         (options.pin == plan::Pin::rank && !inherited.contains(variable)) ||
         plan::choice_needs_inventory({options.gpus, options.spare_gpus}, inherited);
}

/// By GPU id, the spares' too.
std::map<std::string, int> numa_nodes(const plan::Site& site, const model::GpuInventory& inventory) {
  auto ids = site.gpus.gpus.value_or(std::vector<std::string>{});
  ids.insert(ids.end(), site.gpus.spares.begin(), site.gpus.spares.end());
  std::map<std::string, int> nodes;
  for (const auto& device : plan::visible_gpus(plan::showing(ids, site.gpus, site.inherited), inventory)) {
    const model::Gpu* found = model::find_gpu(inventory, device.physical);
    if (const auto node =
            found != nullptr ? gpu::numa_node_of(found->pci_address, host::default_root()) : std::nullopt) {
      nodes[device.id] = nodes[found->uuid] = *node;
    }
  }
  return nodes;
}

}  // namespace

void survey_gpus(const plan::Options& options, plan::Site& site) {
  gpu::driver_patience(site.inherited);  // A bad value is refused now, not dropped in silence later.
  const auto inventory =
      needs_inventory(options, site.inherited) ? gpu::read_inventory(site.inherited) : model::GpuInventory{};
  site.gpus = plan::choose_gpus({options.gpus, options.spare_gpus}, site.inherited, inventory);
  if (inventory.driver != model::DriverState::ready && inventory.driver != model::DriverState::absent) {
    // A rank for each CPU, on a node whose driver is merely sick, would be a surprise.
    if ((options.nproc == "gpu" || options.nproc == "auto") && !site.gpus.gpus) {
      throw util::UsageError(
          fmt::format("--nproc {}: {}; give a number of ranks", options.nproc, inventory.problem));
    }
    site.notices.push_back(inventory.problem + "; `safelaunch doctor` says more");
  }
  if (options.numa_binding && !options.wrap) {
    site.numa_node_of_gpu = numa_nodes(site, inventory);
    if (!site.numa_node_of_gpu.empty()) site.cpus = gpu::read_cpu_topology();
  }
}

}  // namespace safelaunch::supervisor
