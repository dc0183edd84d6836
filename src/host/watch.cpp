#include "safelaunch/host/watch.hpp"

#include <algorithm>
#include <array>

namespace safelaunch::host {
namespace {

uint64_t oom_kills_so_far(const std::filesystem::path& root) {
  const auto cgroup = read_cgroup(root);
  return cgroup ? cgroup->oom_kills.value_or(0) : 0;
}

bool bears_on_a_job(const std::string& message) {
  constexpr std::array topics = {"Killed process", "segfault at", "traps: ", "NVRM: "};
  return std::ranges::any_of(topics, [&](auto topic) { return message.find(topic) != std::string::npos; });
}

}  // namespace

Watch::Watch(std::filesystem::path root)
    : root_(std::move(root)),
      kernel_log_(root_, KernelLog::From::now),
      earlier_oom_kills_(oom_kills_so_far(root_)) {}

void Watch::note_failure() {
  if (at_failure_) return;
  at_failure_ = {.memory = read_memory(root_),
                 .cgroup = read_cgroup(root_),
                 .shared_memory = read_space(root_, "/dev/shm"),
                 .limits = read_limits(root_)};
}

model::HostEvidence Watch::finish(const std::vector<std::filesystem::path>& folders) {
  constexpr size_t most_lines = 200;
  note_failure();
  model::HostEvidence evidence = *at_failure_;
  evidence.oom_kills = std::max(oom_kills_so_far(root_), earlier_oom_kills_) - earlier_oom_kills_;
  for (const auto& folder : folders) {
    if (auto space = read_space(root_, folder)) evidence.disks.push_back(std::move(*space));
  }
  auto& lines = evidence.kernel_lines;
  std::ranges::copy_if(kernel_log_.read_new(), std::back_inserter(lines), bears_on_a_job);
  if (lines.size() > most_lines) lines.erase(lines.begin(), lines.end() - most_lines);
  return evidence;
}

}  // namespace safelaunch::host
