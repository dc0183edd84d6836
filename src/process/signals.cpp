#include "safelaunch/process/signals.hpp"

#include <sys/signalfd.h>

#include <csignal>
#include <cstring>

namespace safelaunch::process {

Signals::Signals(Loop& loop, Lifeline& lifeline)
    : stop_signals_(lifeline.stop_signals),
      from_guardian_(
          loop, std::move(lifeline.from_guardian),
          [this](std::string_view bytes) {
            for (const unsigned char byte : bytes) {
              was_typed_ = (byte & from_terminal) != 0;
              deliver(static_cast<int>(byte & ~from_terminal), Route::guardian);
              was_typed_ = false;
            }
          },
          [this] { deliver(SIGKILL, Route::guardian); }),
      direct_(
          loop, std::move(lifeline.own_signals),
          [this](std::string_view bytes) {
            for (signalfd_siginfo info{}; bytes.size() >= sizeof info; bytes.remove_prefix(sizeof info)) {
              std::memcpy(&info, bytes.data(), sizeof info);
              deliver(static_cast<int>(info.ssi_signo), Route::direct);
            }
          },
          [] {}) {}

std::function<void(int)> Signals::listen(std::function<void(int)> listener) {
  return std::exchange(listener_, std::move(listener));
}

bool Signals::stops_job(int signal) const { return signal == SIGKILL || stop_signals_.contains(signal); }

void Signals::deliver(int signal, Route route) {
  // A scheduler signals every process of the job, so the same signal can come by both routes.
  constexpr util::Seconds echo_within{1};
  const auto latest = latest_.extract(signal);
  if (latest && latest.mapped().first != route && monotonic_now() - latest.mapped().second < echo_within)
    return;
  latest_[signal] = {route, monotonic_now()};
  if (listener_) listener_(signal);
}

}  // namespace safelaunch::process
