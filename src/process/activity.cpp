#include "safelaunch/process/activity.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "safelaunch/util/file.hpp"

namespace safelaunch::process {

Traffic traffic_of(int pid) {
  const auto text = "\n" + util::read_file(fmt::format("/proc/{}/io", pid)).value_or("");
  const auto counter = [&](std::string_view name) -> uint64_t {
    const size_t at = text.find(name);
    return at == std::string::npos ? 0 : std::strtoull(text.c_str() + at + name.size(), nullptr, 10);
  };
  return {counter("\nrchar:") + counter("\nread_bytes:"),
          std::max(counter("\nwchar:"), counter("\nwrite_bytes:"))};
}

std::string kernel_wait_of(int pid) {
  auto name = util::read_file(fmt::format("/proc/{}/wchan", pid), 100).value_or("");
  return name == "0" ? "" : name;
}

}  // namespace safelaunch::process
