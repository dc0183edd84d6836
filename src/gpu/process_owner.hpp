#pragma once

#include "safelaunch/model/gpu.hpp"

namespace safelaunch::gpu {

/// Fills in what /proc says of a process on a GPU. It is the job's if it descends from `launcher`.
void identify_process(model::GpuProcess& process, int launcher);

}  // namespace safelaunch::gpu
