#pragma once

#include "safelaunch/supervisor/witness.hpp"

namespace safelaunch::supervisor {

/// Samples the GPUs, warns when ranks crowd onto one, and sets AttemptContext::latest_gpu_reading.
std::unique_ptr<Witness> make_gpu_witness(AttemptContext& attempt);

/// Before a relaunch: waits until the driver has released the failed attempt's memory. It gives up with a
/// warning after 15 s, and at once on a stop signal.
void wait_for_gpu_memory(JobContext& job, const model::Evidence& failed);

}  // namespace safelaunch::supervisor
