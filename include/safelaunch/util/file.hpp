#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace safelaunch::util {

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept;
  ~Fd();

  [[nodiscard]] int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

std::error_code last_error();

/// Up to the first `limit` bytes of a file, /proc's included. Nothing if it cannot be read.
std::optional<std::string> read_file(const std::filesystem::path& path, size_t limit = size_t{1} << 20);

/// Writes all of `bytes`, also to a descriptor that someone made non-blocking.
std::error_code write_all(int fd, std::string_view bytes);

/// Who may read a new file.
enum class Readers { by_umask, owner };

/// Replaces a file so that readers see the old content or the new, never a part.
std::error_code replace_file(const std::filesystem::path& path, std::string_view content,
                             Readers readers = Readers::by_umask);

/// Makes a folder if it is missing, and closes it to all but its owner. Missing parents follow the umask.
std::error_code make_private_folder(const std::filesystem::path& path);

}  // namespace safelaunch::util
