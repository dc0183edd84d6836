#pragma once

#include <map>

#include "safelaunch/model/gpu.hpp"

namespace safelaunch::plan {

/// Why --pin rank will harm this command, where its words name a framework; else the risk in general.
std::string pin_rank_warning(const std::vector<std::string>& command);

/// Says which ranks share a GPU while another of the job's is idle; empty if none do. `pids` is by rank.
std::string crowding_warning(const model::GpuEvidence& gpus, const std::map<int, int>& pids);

}  // namespace safelaunch::plan
