#include "safelaunch/gpu/monitor.hpp"

#include <algorithm>

#include "safelaunch/model/gpu_history.hpp"

namespace safelaunch::gpu {
namespace {

constexpr util::Seconds shortest_interval{1};
constexpr util::Seconds longest_interval{10};
constexpr double share_of_a_core = 0.002;

/// Costly readings come less often, though not while the job is young and its ranks are finding their GPUs.
util::Seconds interval_after(util::Seconds cost, util::Seconds age) {
  return std::clamp(std::min(cost / share_of_a_core, age / 15), shortest_interval, longest_interval);
}

}  // namespace

GpuMonitor::GpuMonitor(model::Environment environment, util::Seconds delay, Listener listener)
    : environment_(std::move(environment)),
      listener_(std::move(listener)),
      next_reading_(util::deadline_in(delay)),
      thread_([this] { watch(); }) {}

GpuMonitor::~GpuMonitor() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    if (reader_) reader_->hang_up();
  }
  changed_.notify_all();
  thread_.join();
}

std::shared_ptr<const model::GpuInventory> GpuMonitor::latest() const {
  const std::lock_guard lock(mutex_);
  return latest_;
}

std::optional<model::GpuEvidence> GpuMonitor::evidence() const {
  const std::lock_guard lock(mutex_);
  return latest_ ? std::optional(evidence_) : std::nullopt;
}

void GpuMonitor::hurry() {
  const std::lock_guard lock(mutex_);
  if (!reader_) return;
  next_reading_ = {};
  changed_.notify_all();
}

bool GpuMonitor::read_after_job(util::Deadline deadline) {
  std::unique_lock lock(mutex_);
  job_over_ = true;
  if (!reader_) stopped_ = true;
  next_reading_ = {};
  changed_.notify_all();
  const uint64_t wanted = readings_begun_ + 1;
  changed_.wait_until(lock, deadline, [&] { return stopped_ || readings_done_ >= wanted; });
  return readings_done_ >= wanted;
}

void GpuMonitor::watch() {
  std::unique_lock lock(mutex_);
  try {
    while (!stopped_) {
      if (std::chrono::steady_clock::now() < next_reading_) {
        changed_.wait_until(lock, util::Deadline(next_reading_));
      } else if (!take_reading(lock)) {
        break;
      }
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the job goes on without GPU evidence.
  }
  if (!lock) lock.lock();
  stopped_ = true;
  const auto reader = std::move(reader_);  // Ended outside the lock, as that may take a moment.
  lock.unlock();
  changed_.notify_all();
}

bool GpuMonitor::take_reading(std::unique_lock<std::mutex>& lock) {
  if (!reader_) reader_ = std::make_unique<GpuReader>(environment_);
  const bool after_job = job_over_;
  ++readings_begun_;
  next_reading_ = util::Deadline::max();
  lock.unlock();
  const Reading reading = reader_->sample();
  lock.lock();

  const bool stuck = reading.inventory.driver == model::DriverState::unresponsive;
  if (!reader_->alive() || (reading.inventory.gpus.empty() && !stuck)) return false;
  model::record_reading(evidence_, reading.inventory, reading.xids, std::chrono::steady_clock::now() - start_,
                        after_job);
  latest_ = std::make_shared<const model::GpuInventory>(evidence_.latest);
  ++readings_done_;
  const auto interval = interval_after(reading.cost, std::chrono::steady_clock::now() - start_);
  next_reading_ = std::min(next_reading_, util::deadline_in(interval));
  changed_.notify_all();
  if (!job_over_) listener_();
  return true;
}

}  // namespace safelaunch::gpu
