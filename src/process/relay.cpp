#include "safelaunch/process/relay.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "safelaunch/util/helper_process.hpp"

namespace safelaunch::process {

void leave_relay(int from, int to) {
  ::fcntl(from, F_SETFL, ::fcntl(from, F_GETFL) & ~O_NONBLOCK);
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_adddup2(&streams, from, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&streams, to, STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
  std::string name = "cat";
  const std::array<char*, 2> words = {name.data(), nullptr};
  if (int pid = 0; ::posix_spawnp(&pid, name.c_str(), &streams, &attributes, words.data(), ::environ) == 0)
    util::count_as_helper(pid);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&streams);
}

}  // namespace safelaunch::process
