#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "safelaunch/gpu/reader.hpp"

namespace safelaunch::gpu {

/// Reads the GPUs every few seconds, on a thread of its own. It ends at once where there is no driver.
class GpuMonitor {
 public:
  /// Called on the monitor's thread after each reading of the running job. It must not call the monitor.
  using Listener = std::function<void()>;

  /// Nothing is started or loaded before `delay` has passed.
  GpuMonitor(model::Environment environment, util::Seconds delay, Listener listener);
  GpuMonitor(const GpuMonitor&) = delete;
  GpuMonitor& operator=(const GpuMonitor&) = delete;
  ~GpuMonitor();

  /// The newest reading, or null. Never waits for the driver.
  [[nodiscard]] std::shared_ptr<const model::GpuInventory> latest() const;
  /// All that was read so far, without `visible`. Nothing if no GPU was ever seen.
  [[nodiscard]] std::optional<model::GpuEvidence> evidence() const;

  /// Asks for a reading now, without waiting for it.
  void hurry();
  /// For when the job's processes are gone: reads once more. False if no reading came in time.
  bool read_after_job(util::Deadline deadline);

 private:
  void watch();
  bool take_reading(std::unique_lock<std::mutex>& lock);

  const model::Environment environment_;
  const Listener listener_;
  const util::Deadline start_ = std::chrono::steady_clock::now();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::unique_ptr<GpuReader> reader_;
  model::GpuEvidence evidence_;
  std::shared_ptr<const model::GpuInventory> latest_;
  util::Deadline next_reading_;
  uint64_t readings_begun_ = 0;
  uint64_t readings_done_ = 0;
  bool job_over_ = false;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace safelaunch::gpu
