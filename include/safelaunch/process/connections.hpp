#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace safelaunch::process {

struct TcpSocket {
  bool listens = false;
  uint16_t local_port = 0;
  uint16_t remote_port = 0;
  /// Received, and sent with an acknowledgement, since it was opened.
  uint64_t bytes = 0;
};

/// The open TCP sockets of our network namespace, by inode. Empty where the kernel does not tell.
std::map<uint64_t, TcpSocket> read_tcp_sockets();

/// The inodes of a process's sockets.
std::vector<uint64_t> sockets_of(int pid);

}  // namespace safelaunch::process
