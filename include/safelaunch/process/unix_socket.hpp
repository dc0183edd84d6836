#pragma once

#include <filesystem>
#include <functional>

#include "safelaunch/process/loop.hpp"

namespace safelaunch::process {

/// Accepts connections at a path from processes of our own user, and of root. The path goes with it.
class UnixListener {
 public:
  /// Throws std::system_error.
  UnixListener(Loop& loop, std::filesystem::path path, std::function<void(util::Fd, int pid)> on_connection);
  ~UnixListener();

  /// Accepts those that wait by now.
  void accept_waiting();

 private:
  std::filesystem::path path_;
  std::function<void(util::Fd, int)> on_connection_;
  Watch watch_;
  Timer retry_;
};

/// A blocking connection. Throws std::system_error.
util::Fd connect_unix(const std::filesystem::path& path);

}  // namespace safelaunch::process
