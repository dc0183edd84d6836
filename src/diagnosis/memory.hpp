#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "safelaunch/model/evidence.hpp"

namespace safelaunch::diagnosis {

/// The RAM that the job could use, under the tighter of the machine and its cgroup.
struct MemoryBudget {
  uint64_t limit = 0;
  uint64_t free = 0;
  bool of_cgroup = false;
  /// The largest peak of a rank that had ended, and given its memory back, by the time of the reading.
  uint64_t returned = 0;

  [[nodiscard]] bool had_plenty() const { return free > returned && free - returned > limit / 5; }
};

inline std::optional<MemoryBudget> memory_budget(const model::Evidence& evidence) {
  if (!evidence.host || !evidence.host->memory) return std::nullopt;
  MemoryBudget budget{.limit = evidence.host->memory->total_bytes,
                      .free = evidence.host->memory->available_bytes};
  if (const auto& cgroup = evidence.host->cgroup;
      cgroup && cgroup->memory_limit_bytes.value_or(UINT64_MAX) < budget.limit) {
    budget.limit = *cgroup->memory_limit_bytes;
    budget.free =
        std::min(budget.free, budget.limit - std::min(budget.limit, cgroup->memory_used_bytes.value_or(0)));
    budget.of_cgroup = true;
  }
  for (const auto& rank : evidence.ranks) {
    if (!rank.stopped_by_us) budget.returned = std::max(budget.returned, rank.peak_memory_bytes);
  }
  return budget;
}

}  // namespace safelaunch::diagnosis
