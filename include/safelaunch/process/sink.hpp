#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <system_error>

namespace safelaunch::process {

/// Somewhere to write bytes. Its calls may block, so a Writer makes them.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual std::error_code write(std::string_view bytes) = 0;
  virtual std::error_code finish() { return {}; }
  /// How much to write at once. A slow reader's progress shows only between writes.
  [[nodiscard]] virtual size_t step() const { return size_t{256} << 10U; }
};

/// Writes to a descriptor that stays open.
std::unique_ptr<Sink> descriptor_sink(int fd);

/// Creates a file. Throws std::system_error.
std::unique_ptr<Sink> file_sink(const std::filesystem::path& path);

/// Creates a file that keeps the first `head` bytes and the last `tail` to twice `tail`, with a line that
/// says what was left out. Until it is finished, the end lives beside it in NAME.older and NAME.newer. Throws
/// std::system_error.
std::unique_ptr<Sink> capped_file_sink(const std::filesystem::path& path, uint64_t head, uint64_t tail);

}  // namespace safelaunch::process
