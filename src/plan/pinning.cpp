#include "safelaunch/plan/pinning.hpp"

#include <fmt/format.h>

#include "safelaunch/plan/gpu_warnings.hpp"
#include "safelaunch/util/error.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::plan {
namespace {

void show_gpus(const std::vector<std::string>& gpus, const Site& site, model::ProcessPlan& process) {
  for (auto& [name, value] : variables_showing(gpus, site.gpus, site.inherited))
    process.environment[name] = value;
}

void pin_to_own_gpus(const Options& options, const Site& site, const model::Plan& plan,
                     model::ProcessPlan& process) {
  const int needed = site.nproc * options.gpus_per_rank;
  if (plan.gpus && needed > std::ssize(*plan.gpus)) {
    throw util::UsageError(fmt::format("--pin rank needs {} GPUs for {} ranks, and the job has {} ({})",
                                       needed, site.nproc, plan.gpus->size(), util::join(*plan.gpus, ",")));
  }
  std::vector<std::string> own;
  for (int i = 0; i < options.gpus_per_rank; ++i) {
    const int place = (process.local_rank * options.gpus_per_rank) + i;
    own.push_back(plan.gpus ? plan.gpus->at(place) : std::to_string(place));
  }
  show_gpus(own, site, process);
  process.gpu = own.front();
  process.environment["LOCAL_RANK"] = "0";
}

void bind_to_cpus(const Options& options, const Site& site, model::Plan& plan) {
  // Of each rank's first GPU. GPUs without a rank count too, as torchrun keeps a share for them.
  constexpr int no_node = -1;
  std::vector<int> nodes;
  for (size_t place = 0; plan.gpus && place < plan.gpus->size(); place += options.gpus_per_rank) {
    const auto found = site.numa_node_of_gpu.find(plan.gpus->at(place));
    nodes.push_back(found != site.numa_node_of_gpu.end() ? found->second : no_node);
  }
  for (size_t rank = 0; rank < std::min(nodes.size(), plan.processes.size()); ++rank) {
    plan.processes[rank].cpus = cpus_near_gpu(*options.numa_binding, site.cpus, nodes, rank);
  }
}

}  // namespace

void pin_processes(const Options& options, const model::Workload& workload, const Site& site,
                   model::Plan& plan) {
  plan.gpus = workload.gpus.empty() ? site.gpus.gpus : workload.gpus;
  for (model::ProcessPlan& process : plan.processes) {
    if (options.pin == Pin::rank) {
      pin_to_own_gpus(options, site, plan, process);
    } else if (options.pin == Pin::job && plan.gpus) {
      if (site.gpus.narrowed || !workload.gpus.empty()) show_gpus(*plan.gpus, site, process);
      if (process.rank && process.local_rank < std::ssize(*plan.gpus))
        process.gpu = plan.gpus->at(process.local_rank);
    }
  }
  if (options.numa_binding && !options.wrap) bind_to_cpus(options, site, plan);
}

std::vector<std::string> pinning_warnings(const Options& options, const model::Plan& plan) {
  std::vector<std::string> warnings;
  if (options.pin == Pin::rank && plan.processes.size() > 1)
    warnings.push_back(pin_rank_warning(options.command));
  if (!options.numa_binding) return warnings;
  std::vector<int> unbound;
  for (const model::ProcessPlan& process : plan.processes) {
    if (process.cpus.empty()) unbound.push_back(process.local_rank);
  }
  if (options.wrap) {
    warnings.emplace_back("--numa-binding has no effect on a wrapped command, which starts its own ranks");
  } else if (!unbound.empty()) {
    warnings.push_back(
        fmt::format("--numa-binding has no effect on rank{} {}: no GPU with enough CPUs near it was found",
                    unbound.size() == 1 ? "" : "s", util::format_ranges(unbound)));
  }
  return warnings;
}

}  // namespace safelaunch::plan
