#include "safelaunch/process/connections.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "safelaunch/util/file.hpp"

namespace safelaunch::process {
namespace {

constexpr unsigned tcp_established = 1;
constexpr unsigned tcp_listening = 10;

/// tcpi_bytes_acked and tcpi_bytes_received, which the C library's struct tcp_info may not have.
uint64_t bytes_in(const rtattr& info) {
  constexpr size_t offset = 120;
  std::array<uint64_t, 2> counts{};
  if (RTA_PAYLOAD(&info) < offset + sizeof counts) return 0;
  std::memcpy(counts.data(), static_cast<const char*>(RTA_DATA(&info)) + offset, sizeof counts);
  return counts[0] + counts[1];
}

void add_socket(const nlmsghdr& header, std::map<uint64_t, TcpSocket>& sockets) {
  const auto& message = *static_cast<const inet_diag_msg*>(NLMSG_DATA(&header));
  auto& socket = sockets[message.idiag_inode] = {
      message.idiag_state == tcp_listening, ntohs(message.id.idiag_sport), ntohs(message.id.idiag_dport)};
  auto left = static_cast<int>(header.nlmsg_len - NLMSG_LENGTH(sizeof message));
  for (const auto* part = reinterpret_cast<const rtattr*>(&message + 1); RTA_OK(part, left);
       part = RTA_NEXT(part, left)) {
    if (part->rta_type == INET_DIAG_INFO) socket.bytes = bytes_in(*part);
  }
}

void add_family(uint8_t family, std::map<uint64_t, TcpSocket>& sockets) {
  const util::Fd kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  struct {
    nlmsghdr header;
    inet_diag_req_v2 query;
  } request{{.nlmsg_len = sizeof request,
             .nlmsg_type = SOCK_DIAG_BY_FAMILY,
             .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
            {.sdiag_family = family,
             .sdiag_protocol = IPPROTO_TCP,
             .idiag_ext = 1U << (INET_DIAG_INFO - 1U),
             .idiag_states = (1U << tcp_established) | (1U << tcp_listening)}};
  if (::send(kernel.get(), &request, sizeof request, 0) < 0) return;
  alignas(nlmsghdr) std::array<char, 32768> buffer;
  for (ssize_t left = 0; (left = ::recv(kernel.get(), buffer.data(), buffer.size(), MSG_DONTWAIT)) > 0;) {
    for (const auto* header = reinterpret_cast<const nlmsghdr*>(buffer.data()); NLMSG_OK(header, left);
         header = NLMSG_NEXT(header, left)) {
      if (header->nlmsg_type != SOCK_DIAG_BY_FAMILY) return;
      add_socket(*header, sockets);
    }
  }
}

}  // namespace

std::map<uint64_t, TcpSocket> read_tcp_sockets() {
  std::map<uint64_t, TcpSocket> sockets;
  add_family(AF_INET, sockets);
  add_family(AF_INET6, sockets);
  return sockets;
}

std::vector<uint64_t> sockets_of(int pid) {
  constexpr std::string_view prefix = "socket:[";
  std::vector<uint64_t> inodes;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(fmt::format("/proc/{}/fd", pid), error), end;
       !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    const std::string target = std::filesystem::read_symlink(entry->path(), ignored);
    if (target.starts_with(prefix))
      inodes.push_back(std::strtoull(target.c_str() + prefix.size(), nullptr, 10));
  }
  return inodes;
}

}  // namespace safelaunch::process
