#include "safelaunch/process/sink.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "safelaunch/util/file.hpp"

namespace safelaunch::process {
namespace {

/// A job's output is not redacted, so only its owner may read it. A FIFO that nobody reads must not hold us.
util::Fd create_file(const std::string& path) {
  return util::Fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK, 0600));
}

util::Fd create_file_or_throw(const std::string& path) {
  auto file = create_file(path);
  if (!file) throw std::system_error(util::last_error());
  return file;
}

class DescriptorSink : public Sink {
 public:
  explicit DescriptorSink(int fd, util::Fd owned = {}) : fd_(fd), owned_(std::move(owned)) {
    struct stat status{};
    regular_ = ::fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
  }

  std::error_code write(std::string_view bytes) override { return util::write_all(fd_, bytes); }
  [[nodiscard]] size_t step() const override { return regular_ ? Sink::step() : PIPE_BUF; }

 private:
  int fd_;
  util::Fd owned_;
  bool regular_ = false;
};

class CappedFileSink : public Sink {
 public:
  CappedFileSink(const std::string& path, uint64_t head, uint64_t tail)
      : file_(create_file_or_throw(path)),
        older_path_(path + ".older"),
        newer_path_(path + ".newer"),
        room_(head),
        tail_(tail) {}

  std::error_code write(std::string_view bytes) override {
    while (!bytes.empty()) {
      if (room_ == 0) {
        if (const auto error = rotate()) return error;
      }
      const auto piece = bytes.substr(0, room_);
      if (const auto error = util::write_all((newer_ ? newer_ : file_).get(), piece)) return error;
      room_ -= piece.size();
      // find() is memchr, which is several times faster here than std::count.
      for (size_t at = piece.find('\n'); at != std::string_view::npos; at = piece.find('\n', at + 1)) ++line_;
      bytes.remove_prefix(piece.size());
    }
    return {};
  }

  std::error_code finish() override {
    if (rotations_ > 2) {
      const auto gap =
          fmt::format("\n[safelaunch: {} bytes left out here; line {} follows; --log-dir keeps everything]\n",
                      (rotations_ - 2) * tail_, older_line_);
      if (const auto error = util::write_all(file_.get(), gap)) return error;
    }
    if (rotations_ > 1) {
      if (const auto error = absorb(older_path_)) return error;
    }
    return rotations_ > 0 ? absorb(newer_path_) : std::error_code();
  }

 private:
  std::error_code rotate() {
    if (newer_) {
      // Renaming over a file makes ext4 write the new one to disk first.
      ::unlink(older_path_.c_str());
      if (::rename(newer_path_.c_str(), older_path_.c_str()) != 0) return util::last_error();
    }
    newer_ = create_file(newer_path_);
    if (!newer_) return util::last_error();
    room_ = tail_;
    ++rotations_;
    older_line_ = std::exchange(newer_line_, line_);
    return {};
  }

  std::error_code absorb(const std::string& path) {
    const util::Fd part(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::array<char, 65536> buffer;
    for (ssize_t count = 0; (count = ::read(part.get(), buffer.data(), buffer.size())) != 0;) {
      if (count < 0) return util::last_error();
      if (const auto error = util::write_all(file_.get(), {buffer.data(), static_cast<size_t>(count)}))
        return error;
    }
    ::unlink(path.c_str());
    return {};
  }

  util::Fd file_;
  util::Fd newer_;
  std::string older_path_;
  std::string newer_path_;
  uint64_t room_;
  uint64_t tail_;
  uint64_t rotations_ = 0;
  /// The line that is being written, and those in which the two parts begin.
  uint64_t line_ = 1;
  uint64_t older_line_ = 0;
  uint64_t newer_line_ = 0;
};

}  // namespace

std::unique_ptr<Sink> descriptor_sink(int fd) { return std::make_unique<DescriptorSink>(fd); }

std::unique_ptr<Sink> file_sink(const std::filesystem::path& path) {
  auto file = create_file_or_throw(path);
  const int fd = file.get();
  return std::make_unique<DescriptorSink>(fd, std::move(file));
}

std::unique_ptr<Sink> capped_file_sink(const std::filesystem::path& path, uint64_t head, uint64_t tail) {
  return std::make_unique<CappedFileSink>(path, head, tail);
}

}  // namespace safelaunch::process
