#include "safelaunch/process/peer_exit.hpp"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>

#include "safelaunch/process/tree.hpp"

namespace safelaunch::process {
namespace {

// SO_PEERPIDFD, struct pidfd_info and PIDFD_INFO_EXIT, which the headers that we build with do not have.
constexpr int peer_pidfd_option = 77;
constexpr uint64_t wants_exit = 1U << 3U;
struct PidfdInfo {
  uint64_t mask = wants_exit;
  uint64_t cgroup = 0;
  std::array<uint32_t, 11> ids{};
  int32_t wait_status = 0;
};

}  // namespace

util::Fd handle_of_peer(int socket) {
  int fd = -1;
  socklen_t size = sizeof fd;
  return util::Fd(::getsockopt(socket, SOL_SOCKET, peer_pidfd_option, &fd, &size) == 0 ? fd : -1);
}

std::optional<model::Exit> exit_of(const util::Fd& handle) {
  PidfdInfo info;
  if (::ioctl(handle.get(), _IOWR(0xFF, 11, PidfdInfo), &info) != 0 || (info.mask & wants_exit) == 0)
    return std::nullopt;
  return exit_of_wait_status(info.wait_status);
}

}  // namespace safelaunch::process
