#pragma once

#include "safelaunch/model/gpu.hpp"
#include "safelaunch/model/workload.hpp"

namespace safelaunch::plan {

/// The entries of a CUDA_VISIBLE_DEVICES that count, as torch reads it: the list ends at the first that is
/// invalid or of another kind, and one that repeats leaves none.
std::vector<std::string> parse_visible_devices(std::string_view value);

/// The devices that CUDA would show a process with this environment. Where the driver cannot confirm
/// them, the entries of CUDA_VISIBLE_DEVICES stand as given.
std::vector<model::VisibleGpu> visible_gpus(const model::Environment& environment,
                                            const model::GpuInventory& inventory);

/// The device with this UUID, UUID prefix or MIG id. Nothing if none or several have it.
std::optional<model::VisibleGpu> find_by_uuid(const std::string& id, const model::GpuInventory& inventory);

}  // namespace safelaunch::plan
