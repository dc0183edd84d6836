#pragma once

#include "safelaunch/model/gpu.hpp"

// Builds up an attempt's GpuEvidence, and answers questions about it.
namespace safelaunch::model {

/// `samples` never grows past this: half of them are dropped instead.
inline constexpr size_t most_gpu_samples = 2048;
inline constexpr size_t most_xids = 256;

/// Adds a reading taken at `time`, and the Xids that came with it.
void record_reading(GpuEvidence& evidence, GpuInventory reading, const std::vector<XidEvent>& xids,
                    util::Seconds time, bool after_job);

/// What others held of a GPU while the job ran. Only what is surely not the job's own counts.
struct GpuNeighbours {
  uint64_t bytes = 0;
  /// Largest first. Empty where a container hides them.
  std::vector<GpuProcess> processes;

  /// Whether they took enough to explain a lack of memory.
  [[nodiscard]] bool matter() const { return bytes >= uint64_t{1} << 30; }
};
GpuNeighbours neighbours_on(const GpuEvidence& evidence, int physical);

/// How the GPU's hardware failed during the attempt.
struct GpuFailure {
  /// A predicate: "reported Xid 48, a double-bit memory error".
  std::string what;
  std::string remedy;
  /// When we saw it, if it has a time.
  std::optional<util::Seconds> time;
};
std::optional<GpuFailure> failure_of(const GpuEvidence& evidence, int physical);

/// Whether a process of the job was ever seen on this GPU.
bool job_was_on(const GpuEvidence& evidence, int physical);

/// Whether the latest reading shows this GPU rid of the job's processes and their memory.
bool is_released(const GpuEvidence& evidence, int physical);

/// Whether some GPU has several processes of the job on it.
bool job_shares_a_gpu(const GpuInventory& reading);

/// The GPU on which a process, or else one that it started, holds the most memory.
std::optional<int> gpu_of_process(const GpuInventory& reading, int pid);

}  // namespace safelaunch::model
