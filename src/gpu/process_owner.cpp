#include "process_owner.hpp"

#include <fmt/format.h>

#include "safelaunch/util/file.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::gpu {
namespace {

std::string status_field(std::string_view status, std::string_view name) {
  for (const std::string& line : util::split(status, '\n')) {
    if (!line.starts_with(name)) continue;
    const std::string_view value = util::trim(std::string_view(line).substr(name.size()));
    return std::string(value.substr(0, value.find('\t')));
  }
  return {};
}

std::optional<std::string> status_of(int pid) { return util::read_file(fmt::format("/proc/{}/status", pid)); }

/// Not getpwuid(): a slow directory server would look like a GPU that does not answer.
std::string local_user_name(const std::string& uid) {
  for (const std::string& line : util::split(util::read_file("/etc/passwd").value_or(""), '\n')) {
    const auto fields = util::split(line, ':');
    if (fields.size() > 2 && fields[2] == uid) return fields[0];
  }
  return uid;
}

}  // namespace

void identify_process(model::GpuProcess& process, int launcher) {
  auto status = status_of(process.pid);
  if (!status) return;
  process.name = status_field(*status, "Name:");
  process.user = local_user_name(status_field(*status, "Uid:"));

  constexpr size_t deepest_tree = 256;
  std::vector<int> ancestors;
  while (status && ancestors.size() < deepest_tree) {
    const int parent = util::parse_number<int>(status_field(*status, "PPid:")).value_or(0);
    if (parent == launcher) {
      process.owner = model::GpuProcess::Owner::job;
      process.ancestors = std::move(ancestors);
      return;
    }
    if (parent <= 1) {
      process.owner = model::GpuProcess::Owner::other;
      return;
    }
    ancestors.push_back(parent);
    status = status_of(parent);
  }
}

}  // namespace safelaunch::gpu
