#include <algorithm>

#include "fields.hpp"
#include "safelaunch/host/readings.hpp"

namespace safelaunch::host {
namespace {

namespace fs = std::filesystem;

/// Our group's folder and those above it, innermost first.
struct Hierarchy {
  int version = 0;
  std::vector<fs::path> folders;
};

Hierarchy hierarchy_of(const fs::path& root, const std::string& controller) {
  int version = 0;
  fs::path group;
  for (const auto& line : util::split(util::read_file(root / "proc/self/cgroup").value_or(""), '\n')) {
    const auto parts = util::split(line, ':');
    if (parts.size() < 3) continue;
    const bool named = std::ranges::count(util::split(parts[1], ','), controller) != 0;
    if (!named && (version == 1 || !parts[1].empty())) continue;
    version = named ? 1 : 2;
    group = line.substr(parts[0].size() + parts[1].size() + 2);
  }
  if (version == 0) return {};

  // A container may see its host's path, and have only its own group mounted at the top.
  const fs::path top = version == 1 ? root / "sys/fs/cgroup" / controller : root / "sys/fs/cgroup";
  Hierarchy hierarchy{.version = version};
  for (group = group.relative_path(); true; group = group.parent_path()) {
    std::error_code ignored;
    if (fs::is_directory(top / group, ignored)) hierarchy.folders.push_back(top / group);
    if (group.empty()) return hierarchy;
  }
}

std::optional<uint64_t> number_in(const fs::path& file) {
  return util::parse_number<uint64_t>(util::trim(util::read_file(file).value_or("")));
}

/// The smallest value of `file`, and the folder that has it; else no limit, and the innermost folder.
std::pair<std::optional<uint64_t>, fs::path> tightest(const Hierarchy& hierarchy, const char* file) {
  // Version 1 writes "unlimited" as a number near 2^63.
  constexpr uint64_t unlimited = uint64_t{1} << 60;
  std::pair<std::optional<uint64_t>, fs::path> best = {std::nullopt, hierarchy.folders.front()};
  for (const auto& folder : hierarchy.folders) {
    const auto limit = number_in(folder / file);
    if (limit && *limit < best.first.value_or(unlimited)) best = {limit, folder};
  }
  return best;
}

}  // namespace

std::optional<model::CgroupReading> read_cgroup(const fs::path& root) {
  const Hierarchy memory = hierarchy_of(root, "memory");
  if (memory.folders.empty()) return std::nullopt;
  const bool old = memory.version == 1;
  const auto [limit, folder] = tightest(memory, old ? "memory.limit_in_bytes" : "memory.max");
  model::CgroupReading reading{
      .version = memory.version,
      .memory_limit_bytes = limit,
      .memory_used_bytes = number_in(folder / (old ? "memory.usage_in_bytes" : "memory.current")),
      .memory_peak_bytes = number_in(folder / (old ? "memory.max_usage_in_bytes" : "memory.peak"))};

  const std::string statistics = util::read_file(folder / "memory.stat").value_or("");
  for (const std::string name : {"inactive_file", "active_file"}) {
    const uint64_t cache = number_after(statistics, old ? "total_" + name : name).value_or(0);
    if (auto& used = reading.memory_used_bytes) *used -= std::min(*used, cache);
  }
  for (const auto& level : memory.folders) {
    const auto events = util::read_file(level / (old ? "memory.oom_control" : "memory.events"));
    reading.oom_kills = number_after(events.value_or(""), "oom_kill");
    if (reading.oom_kills) break;
  }
  if (const Hierarchy tasks = hierarchy_of(root, "pids"); !tasks.folders.empty()) {
    const auto [task_limit, task_folder] = tightest(tasks, "pids.max");
    reading.task_limit = task_limit;
    reading.tasks = number_in(task_folder / "pids.current");
  }
  return reading;
}

}  // namespace safelaunch::host
