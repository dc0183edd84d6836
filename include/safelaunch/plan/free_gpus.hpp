#pragma once

#include "safelaunch/model/gpu.hpp"

namespace safelaunch::plan {

/// Why no job should be started on this device now, as a predicate. Empty if it is sound and idle.
std::string why_not_free(const model::VisibleGpu& device, const model::GpuInventory& inventory);

/// `count` free ones of `allowed`, in its order: of one model if possible, then with the best slowest link,
/// then with the best links overall. Throws util::UsageError, naming who holds the others, if too few are
/// free.
std::vector<model::VisibleGpu> pick_free_gpus(size_t count, const std::vector<model::VisibleGpu>& allowed,
                                              const model::GpuInventory& inventory);

}  // namespace safelaunch::plan
