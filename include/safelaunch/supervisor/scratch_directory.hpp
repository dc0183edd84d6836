#pragma once

#include <filesystem>

namespace safelaunch::supervisor {

/// A private, local folder for sockets, FIFOs and the probe's code. It is made on first use, and goes with
/// the job.
class ScratchDirectory {
 public:
  ScratchDirectory() = default;
  ScratchDirectory(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  /// Throws std::system_error where none can be made.
  const std::filesystem::path& path();

 private:
  std::filesystem::path path_;
};

}  // namespace safelaunch::supervisor
