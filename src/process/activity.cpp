#include "safelaunch/process/activity.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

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

uint64_t wakeups_of(int pid) {
  constexpr std::string_view name = "\nvoluntary_ctxt_switches:";
  const auto status = util::read_file(fmt::format("/proc/{}/status", pid)).value_or("");
  const size_t at = status.find(name);
  return at == std::string::npos ? 0 : std::strtoull(status.c_str() + at + name.size(), nullptr, 10);
}

bool has_finished_input(int pid) {
  std::error_code ignored;
  const auto path = fmt::format("/proc/{}/fd/0", pid);
  const auto input = std::filesystem::read_symlink(path, ignored);
  if (!input.native().starts_with("pipe:") ||
      input == std::filesystem::read_symlink("/proc/self/fd/0", ignored))
    return false;
  const util::Fd pipe(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  pollfd state{.fd = pipe.get()};
  return pipe && ::poll(&state, 1, 0) == 1 && (state.revents & POLLHUP) != 0;
}

bool awaits_our_terminal(int pid) {
  if (::isatty(STDIN_FILENO) != 1) return false;
  const auto call = util::read_file(fmt::format("/proc/{}/syscall", pid), 40).value_or("");
  // The call's number and its first argument: descriptor 0, or for readline a set that holds only that.
  if (!call.starts_with(fmt::format("{} 0x0 ", SYS_read)) &&
      !call.starts_with(fmt::format("{} 0x1 ", SYS_pselect6)))
    return false;
  std::error_code ignored;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/fd/0", pid), ignored) ==
         std::filesystem::read_symlink("/proc/self/fd/0", ignored);
}

}  // namespace safelaunch::process
