#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "safelaunch/model/host.hpp"
#include "safelaunch/util/file.hpp"

// Each reader takes the folder that stands for "/", and gives nothing where it cannot read.
namespace safelaunch::host {

/// "/", unless SAFELAUNCH_TEST_ROOT names a made-up machine.
std::filesystem::path default_root();

std::optional<model::MemoryReading> read_memory(const std::filesystem::path& root);
std::optional<model::CgroupReading> read_cgroup(const std::filesystem::path& root);
model::LimitReading read_limits(const std::filesystem::path& root);
/// The file system that holds `path`, an absolute one such as "/dev/shm".
std::optional<model::SpaceReading> read_space(const std::filesystem::path& root,
                                              const std::filesystem::path& path);

/// The kernel's log, which most machines show to root alone.
class KernelLog {
 public:
  enum class From { boot, now };
  KernelLog(const std::filesystem::path& root, From from);

  [[nodiscard]] bool readable() const { return static_cast<bool>(fd_); }
  /// The messages since the last call, without their headers. It never waits.
  std::vector<std::string> read_new();

 private:
  util::Fd fd_;
};

}  // namespace safelaunch::host
