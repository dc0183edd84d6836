#include "safelaunch/model/diagnosis.hpp"

#include <algorithm>
#include <array>

namespace safelaunch::model {
namespace {

constexpr auto all_cause_names = std::to_array<std::string_view>({
    "gpu-oom",
    "host-oom",
    "shm-exhausted",
    "disk-full",
    "resource-limit",
    "cuda-illegal-access",
    "cuda-device-assert",
    "device-mismatch",
    "invalid-device",
    "gpu-hardware",
    "incompatible-stack",
    "collective-timeout",
    "collective-mismatch",
    "nccl-error",
    "peer-lost",
    "port-in-use",
    "rendezvous-failure",
    "segfault",
    "abort",
    "killed",
    "terminated",
    "import-error",
    "usage-error",
    "non-finite-loss",
    "python-exception",
    "hang",
    "early-exit",
    "node-lost",
    "unknown",
});
static_assert(all_cause_names.size() == static_cast<size_t>(Cause::unknown) + 1);

}  // namespace

std::string_view name_of(Cause cause) { return all_cause_names.at(static_cast<size_t>(cause)); }

std::string_view name_of(Phase phase) {
  constexpr std::array names = {"unknown",  "startup",    "rendezvous", "loading",
                                "training", "checkpoint", "shutdown"};
  return names.at(static_cast<size_t>(phase));
}

std::string_view name_of(Confidence confidence) {
  constexpr std::array names = {"low", "medium", "high"};
  return names.at(static_cast<size_t>(confidence));
}

std::optional<Cause> cause_from_name(std::string_view name) {
  const auto* found = std::find(all_cause_names.begin(), all_cause_names.end(), name);
  if (found == all_cause_names.end()) return std::nullopt;
  return static_cast<Cause>(found - all_cause_names.begin());
}

std::span<const std::string_view> cause_names() { return all_cause_names; }

}  // namespace safelaunch::model
