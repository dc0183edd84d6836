#include "safelaunch/process/writer.hpp"

#include <fmt/format.h>

#include <condition_variable>
#include <mutex>

#include "safelaunch/process/loop.hpp"

namespace safelaunch::process {

/// Outlives the Writer where its thread is stuck in a write.
struct Writer::Shared {
  std::unique_ptr<Sink> sink;
  Settings settings;

  std::mutex mutex;
  std::condition_variable wake;
  std::string queue;
  uint64_t dropped = 0;
  util::Seconds progressed_at{};
  bool busy = false;
  bool closing = false;
  bool complained = false;
  /// Finished, failed or abandoned.
  bool over = false;

  [[nodiscard]] bool has_work() const { return !over && (busy || closing || !queue.empty()); }
  [[nodiscard]] bool full() const { return queue.size() >= settings.capacity; }
  [[nodiscard]] util::Seconds stalled_for() const {
    return has_work() ? monotonic_now() - progressed_at : util::Seconds(0);
  }

  [[nodiscard]] bool gives_way() const {
    return settings.give_way_after && stalled_for() >= *settings.give_way_after;
  }

  void mark_gap() {
    if (dropped == 0) return;
    queue += fmt::format("\n[safelaunch: {} bytes left out here, while writing had stalled]\n", dropped);
    dropped = 0;
  }

  void end(std::error_code error) {
    if (error && !over && settings.on_error) settings.on_error(error);
    report_progress();
    over = true;
    queue = {};
  }

  void report_progress() const {
    if (!over && settings.on_progress) settings.on_progress();
  }

  template <typename Call>
  std::error_code unlocked(std::unique_lock<std::mutex>& lock, const Call& call) {
    busy = true;
    lock.unlock();
    const auto error = call();
    lock.lock();
    busy = false;
    progressed_at = monotonic_now();
    return error;
  }

  void run() {
    std::unique_lock lock(mutex);
    for (std::string batch;; batch.clear()) {
      wake.wait(lock, [&] { return over || has_work(); });
      if (over) return;
      if (queue.empty()) return end(unlocked(lock, [&] { return sink->finish(); }));
      if (full()) report_progress();
      batch.swap(queue);
      for (std::string_view rest = batch; !rest.empty() && !over;) {
        const auto piece = rest.substr(0, sink->step());
        const auto error = unlocked(lock, [&] { return sink->write(piece); });
        if (error && settings.give_way_after) return end(error);
        if (error && !over && !std::exchange(complained, true) && settings.on_error) settings.on_error(error);
        rest.remove_prefix(piece.size());
        mark_gap();
      }
      if (queue.empty()) report_progress();
    }
  }
};

Writer::Writer(std::unique_ptr<Sink> sink, Settings settings) : shared_(std::make_shared<Shared>()) {
  shared_->sink = std::move(sink);
  shared_->settings = std::move(settings);
}

Writer::~Writer() {
  std::unique_lock lock(shared_->mutex);
  const bool stuck = shared_->busy;
  shared_->over = true;
  lock.unlock();
  shared_->wake.notify_one();
  if (!thread_.joinable()) return;
  if (stuck) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

void Writer::write(std::string_view bytes) {
  auto& shared = *shared_;
  std::unique_lock lock(shared.mutex);
  if (shared.over || bytes.empty()) return;
  if (shared.full() && shared.gives_way()) {
    shared.dropped += bytes.size();
    return;
  }
  if (!shared.has_work()) shared.progressed_at = monotonic_now();
  shared.mark_gap();
  shared.queue += bytes;
  if (thread_.joinable()) {
    // Or the thread would wake only to wait for the lock.
    lock.unlock();
    return shared.wake.notify_one();
  }
  try {
    thread_ = std::thread([keep = shared_] { keep->run(); });
  } catch (const std::system_error& error) {
    // Out of threads. The next write tries again, until the queue is full.
    if (shared.full()) shared.end(error.code());
  }
}

void Writer::close() {
  const std::lock_guard lock(shared_->mutex);
  if (!shared_->has_work()) shared_->progressed_at = monotonic_now();
  shared_->closing = true;
  if (!thread_.joinable()) shared_->over = true;
  shared_->wake.notify_one();
}

bool Writer::congested() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->full() && !shared_->gives_way();
}

bool Writer::settled() const {
  const std::lock_guard lock(shared_->mutex);
  return !shared_->has_work();
}

util::Seconds Writer::stalled_for() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->stalled_for();
}

}  // namespace safelaunch::process
