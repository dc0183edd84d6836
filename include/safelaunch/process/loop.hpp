#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "safelaunch/util/file.hpp"
#include "safelaunch/util/units.hpp"

// The supervisor's one Asio loop. Asio stays behind these few classes, as it is slow to compile.
// No callback runs once the object that holds it is gone.
namespace safelaunch::process {

/// Seconds on the system's monotonic clock, which Python's time.monotonic() reads too.
util::Seconds monotonic_now();

class Loop {
 public:
  Loop();
  ~Loop();

  /// An exception from a callback goes to the error handler, and the loop goes on.
  void run_until(const std::function<bool()>& done);
  /// Runs what is ready, and waits for nothing.
  void run_ready();
  void on_error(std::function<void(const std::string&)> handler);
  /// May be called from any thread.
  void post(std::function<void()> work);

 private:
  friend class Timer;
  friend class Watch;
  struct Core;
  std::unique_ptr<Core> core_;
};

class Timer {
 public:
  explicit Timer(Loop& loop);
  ~Timer();

  /// Replaces whatever it was set to.
  void start(util::Seconds after, std::function<void()> callback);
  void cancel();
  [[nodiscard]] bool pending() const;

 private:
  struct Core;
  std::shared_ptr<Core> core_;
};

/// Calls back for as long as a descriptor is readable. It owns the descriptor, and makes it non-blocking.
class Watch {
 public:
  Watch(Loop& loop, util::Fd fd, std::function<void()> on_readable);
  ~Watch();

  [[nodiscard]] int fd() const;
  void pause();
  void resume();

 private:
  struct Core;
  std::shared_ptr<Core> core_;
};

/// Passes on what arrives on a descriptor, and then its end.
class Reader {
 public:
  Reader(Loop& loop, util::Fd fd, std::function<void(std::string_view)> on_bytes,
         std::function<void()> on_end);

  [[nodiscard]] int fd() const { return watch_.fd(); }
  [[nodiscard]] bool ended() const { return ended_; }
  /// For a Unix socket: also takes the descriptors that come with the bytes, just before those.
  void on_descriptor(std::function<void(util::Fd)> taker) { on_descriptor_ = std::move(taker); }
  void pause() { watch_.pause(); }
  void resume();
  /// Passes on what has arrived by now, paused or not.
  void drain();

 private:
  size_t read_once();
  ssize_t receive(char* buffer, size_t size);

  std::function<void(std::string_view)> on_bytes_;
  std::function<void()> on_end_;
  std::function<void(util::Fd)> on_descriptor_;
  bool ended_ = false;
  Watch watch_;
};

}  // namespace safelaunch::process
