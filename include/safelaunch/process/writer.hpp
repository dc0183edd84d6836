#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <thread>

#include "safelaunch/process/sink.hpp"
#include "safelaunch/util/units.hpp"

namespace safelaunch::process {

/// Writes to a Sink from a thread of its own, so that no call here blocks.
///
/// While the sink is slow, congested() asks the caller to hold back, and nothing is lost. Bytes that the sink
/// refuses are dropped, and later ones are offered again, since a full disk may have room by then.
class Writer {
 public:
  struct Settings {
    size_t capacity = size_t{256} << 10U;
    /// For a copy that must never hold its source up. Once the sink has taken nothing for this long, what
    /// does not fit the queue is dropped, and a line later marks the gap. After an error everything is
    /// dropped.
    std::optional<util::Seconds> give_way_after;
    /// Congestion has ended, or all is written. Both callbacks come from the writer's thread, and must not
    /// call back.
    std::function<void()> on_progress;
    std::function<void(std::error_code)> on_error;
  };

  Writer(std::unique_ptr<Sink> sink, Settings settings);
  /// Abandons what is not written yet.
  ~Writer();

  void write(std::string_view bytes);
  /// Has the sink finished once the queue is written.
  void close();

  [[nodiscard]] bool congested() const;
  /// Nothing is left to do.
  [[nodiscard]] bool settled() const;
  /// How long the sink has had work and taken none of it.
  [[nodiscard]] util::Seconds stalled_for() const;

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  std::thread thread_;
};

}  // namespace safelaunch::process
