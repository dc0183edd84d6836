#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "safelaunch/model/probe_record.hpp"

namespace safelaunch::model {

struct RankStatus {
  std::optional<int> rank;
  int pid = 0;
  /// running, waiting, stopped, uninterruptible or ended.
  std::string state;
  /// What it waits in, or how it ended.
  std::string detail;
  std::string gpu;
  /// The RAM of its processes now, or its peak once the job has ended.
  std::optional<uint64_t> memory_bytes;
  std::optional<uint64_t> gpu_memory_bytes;
  std::optional<util::Seconds> since_progress;
  Stack stack;
};

/// What `safelaunch status` shows.
struct JobStatus {
  /// As in report.json.
  std::string outcome;
  std::string summary;
  int attempt = 0;
  std::vector<RankStatus> ranks;
};

}  // namespace safelaunch::model
