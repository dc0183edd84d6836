#pragma once

#include <filesystem>
#include <vector>

#include "safelaunch/host/readings.hpp"
#include "safelaunch/model/host.hpp"

namespace safelaunch::host {

/// Reads the machine at the three moments of an attempt that a diagnosis needs. Make one as it starts.
class Watch {
 public:
  explicit Watch(std::filesystem::path root);

  /// Only the first call counts. It reads /proc, /sys and /dev/shm, which cannot stall.
  void note_failure();
  /// `folders` are where the job may have been writing.
  model::HostEvidence finish(const std::vector<std::filesystem::path>& folders);

 private:
  std::filesystem::path root_;
  KernelLog kernel_log_;
  uint64_t earlier_oom_kills_ = 0;
  std::optional<model::HostEvidence> at_failure_;
};

}  // namespace safelaunch::host
