#include "safelaunch/process/channel.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace safelaunch::process {

Channel open_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(util::last_error());
  return {util::Fd(ends[0]), util::Fd(ends[1])};
}

Channel open_terminal_like(int terminal) {
  constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  Channel channel{.ours = util::Fd(::posix_openpt(flags))};
  const int master = channel.ours.get();
  std::array<char, 64> name{};
  if (master < 0 || ::grantpt(master) != 0 || ::unlockpt(master) != 0 ||
      ::ptsname_r(master, name.data(), name.size()) != 0) {
    return open_pipe();
  }
  channel.theirs = util::Fd(::open(name.data(), flags));
  termios settings{};
  if (!channel.theirs || ::tcgetattr(channel.theirs.get(), &settings) != 0) return open_pipe();
  // The real terminal turns \n into \r\n. Ours must not, or the logs would show it.
  settings.c_oflag &= ~static_cast<tcflag_t>(OPOST);
  ::tcsetattr(channel.theirs.get(), TCSANOW, &settings);
  copy_window_size(terminal, master);
  return channel;
}

void copy_window_size(int from, int to) {
  winsize size{};
  if (::ioctl(from, TIOCGWINSZ, &size) == 0) ::ioctl(to, TIOCSWINSZ, &size);
}

}  // namespace safelaunch::process
