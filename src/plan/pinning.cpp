#include "safelaunch/plan/pinning.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "safelaunch/util/error.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::plan {
namespace {

std::vector<std::string> gpu_list(std::string_view text) {
  auto entries = util::split(text, ',');
  for (auto& entry : entries) entry = std::string(util::trim(entry));
  return entries;
}

/// AMD's builds of torch read a variable of their own first.
bool uses_hip(const model::Environment& inherited) {
  return !model::lookup(inherited, "HIP_VISIBLE_DEVICES").value_or("").empty();
}

}  // namespace

std::optional<std::vector<std::string>> job_gpus(const Options& options,
                                                 const model::Environment& inherited) {
  const auto allowed =
      model::lookup(inherited, uses_hip(inherited) ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES");
  if (options.gpus.empty()) return allowed ? std::optional(gpu_list(*allowed)) : std::nullopt;

  const auto chosen = gpu_list(options.gpus);
  const auto permitted = gpu_list(allowed.value_or(options.gpus));
  for (const auto& gpu : chosen) {
    if (gpu.empty() || std::count(chosen.begin(), chosen.end(), gpu) > 1) {
      throw util::UsageError(fmt::format("--gpus {} has an empty or repeated entry", options.gpus));
    }
    if (std::find(permitted.begin(), permitted.end(), gpu) == permitted.end()) {
      throw util::UsageError(
          fmt::format("--gpus names GPU {}, which is not in CUDA_VISIBLE_DEVICES={}", gpu, *allowed));
    }
  }
  return chosen;
}

void pin_gpus(const Options& options, const model::Environment& inherited, int nproc,
              model::ProcessPlan& process) {
  if (options.pin == Pin::none) return;
  const auto gpus = job_gpus(options, inherited);
  const auto show = [&](const std::vector<std::string>& visible) {
    process.environment["CUDA_VISIBLE_DEVICES"] = util::join(visible, ",");
    if (uses_hip(inherited)) process.environment["HIP_VISIBLE_DEVICES"] = util::join(visible, ",");
  };

  if (options.pin == Pin::job) {
    if (!gpus) return;
    if (!options.gpus.empty()) show(*gpus);
    if (process.rank && process.local_rank < std::ssize(*gpus)) process.gpu = gpus->at(process.local_rank);
    return;
  }

  if (gpus && nproc * options.gpus_per_rank > std::ssize(*gpus)) {
    throw util::UsageError(fmt::format("--pin rank needs {} GPUs for {} ranks, and the job has {} ({})",
                                       nproc * options.gpus_per_rank, nproc, gpus->size(),
                                       util::join(*gpus, ",")));
  }
  std::vector<std::string> own;
  for (int i = 0; i < options.gpus_per_rank; ++i) {
    const int position = process.local_rank * options.gpus_per_rank + i;
    own.push_back(gpus ? gpus->at(position) : std::to_string(position));
  }
  show(own);
  process.gpu = own.front();
  process.environment["LOCAL_RANK"] = "0";
}

}  // namespace safelaunch::plan
