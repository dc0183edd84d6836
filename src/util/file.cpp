#include "safelaunch/util/file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "safelaunch/util/random.hpp"

namespace safelaunch::util {

Fd& Fd::operator=(Fd&& other) noexcept {
  const Fd previous(std::exchange(fd_, other.release()));
  return *this;
}

Fd::~Fd() {
  if (fd_ >= 0) ::close(fd_);
}

std::error_code last_error() { return {errno, std::generic_category()}; }

std::optional<std::string> read_file(const std::filesystem::path& path, size_t limit) {
  // O_NONBLOCK, so that a FIFO in the file's place cannot hold us.
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (!file) return std::nullopt;
  std::string content;
  std::array<char, 16384> buffer;
  while (content.size() < limit) {
    const ssize_t count = ::read(file.get(), buffer.data(), std::min(buffer.size(), limit - content.size()));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return std::nullopt;
    if (count > 0) content.append(buffer.data(), static_cast<size_t>(count));
  }
  return content;
}

std::error_code write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<size_t>(count));
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = fd, .events = POLLOUT};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return last_error();
    }
  }
  return {};
}

std::error_code replace_file(const std::filesystem::path& path, std::string_view content, Readers readers) {
  // Not the pid: launchers on several hosts may write the same file.
  const std::string draft = path.string() + "." + random_word(8) + ".tmp";
  Fd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC,
                 readers == Readers::owner ? 0600 : 0666));
  if (!file) return last_error();
  std::error_code error = write_all(file.get(), content);
  if (::close(file.release()) != 0 && !error) error = last_error();
  if (!error && ::rename(draft.c_str(), path.c_str()) != 0) error = last_error();
  if (error) ::unlink(draft.c_str());
  return error;
}

std::error_code make_private_folder(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  fs::create_directories(path, error);
  // Some mounts have no modes to change, and a job must run there too.
  std::error_code ignored;
  if (!error)
    fs::permissions(path, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove, ignored);
  return error;
}

}  // namespace safelaunch::util
