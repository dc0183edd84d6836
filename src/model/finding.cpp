#include "safelaunch/model/finding.hpp"

#include <array>

namespace safelaunch::model {

std::span<const std::string_view> role_names() {
  static constexpr auto names =
      std::to_array<std::string_view>({"cause", "exception", "wrapper", "crash", "transport", "symptom",
                                       "stop", "exit", "cleanup", "success", "fact", "harmless", "recovery"});
  static_assert(names.size() == static_cast<size_t>(Role::recovery) + 1);
  return names;
}

std::span<const std::string_view> severity_names() {
  static constexpr auto names =
      std::to_array<std::string_view>({"handled", "logged", "printed", "raised", "fatal"});
  static_assert(names.size() == static_cast<size_t>(Severity::fatal) + 1);
  return names;
}

std::span<const std::string_view> hint_names() {
  static constexpr auto names =
      std::to_array<std::string_view>({"fragmentation", "inside-nccl", "nccl-missing", "transport-p2p",
                                       "transport-ib", "transport-shm", "transport-nvls", "transport-cumem"});
  static_assert(names.size() == static_cast<size_t>(Hint::transport_cumem) + 1);
  return names;
}

}  // namespace safelaunch::model
