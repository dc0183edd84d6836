#include "safelaunch/process/loop.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <cstring>

namespace safelaunch::process {

namespace asio = boost::asio;

util::Seconds monotonic_now() { return std::chrono::steady_clock::now().time_since_epoch(); }

struct Loop::Core {
  asio::io_context io;
  asio::executor_work_guard<asio::io_context::executor_type> keep_running{io.get_executor()};
  std::function<void(const std::string&)> on_error;

  template <typename Work>
  void guarded(const Work& work) {
    try {
      work();
    } catch (const std::exception& error) {
      if (!on_error) throw;
      on_error(error.what());
    }
  }
};

Loop::Loop() : core_(std::make_unique<Core>()) {}
Loop::~Loop() = default;

void Loop::run_until(const std::function<bool()>& done) {
  while (!done()) core_->guarded([&] { core_->io.run_one(); });
}

void Loop::run_ready() {
  core_->guarded([&] { core_->io.poll(); });
}

void Loop::on_error(std::function<void(const std::string&)> handler) { core_->on_error = std::move(handler); }

void Loop::post(std::function<void()> work) { asio::post(core_->io, std::move(work)); }

struct Timer::Core {
  asio::steady_timer timer;
  std::function<void()> callback;
  /// Asio cannot recall a wait that has expired already, so each one checks that it is still the latest.
  uint64_t generation = 0;
};

Timer::Timer(Loop& loop) : core_(std::make_shared<Core>(Core{asio::steady_timer(loop.core_->io)})) {}

Timer::~Timer() = default;

void Timer::start(util::Seconds after, std::function<void()> callback) {
  core_->callback = std::move(callback);
  core_->timer.expires_after(std::chrono::duration_cast<asio::steady_timer::duration>(after));
  core_->timer.async_wait(
      [weak = std::weak_ptr(core_), generation = ++core_->generation](const auto& /*error*/) {
        const auto core = weak.lock();
        if (core && core->generation == generation) std::exchange(core->callback, {})();
      });
}

void Timer::cancel() {
  ++core_->generation;
  core_->callback = {};
}

bool Timer::pending() const { return static_cast<bool>(core_->callback); }

struct Watch::Core : std::enable_shared_from_this<Core> {
  Core(asio::io_context& io, int fd, std::function<void()> callback)
      : descriptor(io, fd), on_readable(std::move(callback)) {}

  void arm() {
    if (std::exchange(armed, true)) return;
    descriptor.async_wait(asio::posix::stream_descriptor::wait_read,
                          [weak = weak_from_this()](const auto& error) {
                            const auto core = weak.lock();
                            if (!core || error) return;
                            core->armed = false;
                            if (core->paused) return;
                            // First, so that a callback that throws does not leave the descriptor unread for
                            // good.
                            core->arm();
                            core->on_readable();
                          });
  }

  asio::posix::stream_descriptor descriptor;
  std::function<void()> on_readable;
  bool armed = false;
  bool paused = false;
};

Watch::Watch(Loop& loop, util::Fd fd, std::function<void()> on_readable)
    : core_(std::make_shared<Core>(loop.core_->io, fd.release(), std::move(on_readable))) {
  core_->descriptor.native_non_blocking(true);
  core_->arm();
}

Watch::~Watch() = default;

int Watch::fd() const { return core_->descriptor.native_handle(); }

void Watch::pause() { core_->paused = true; }

void Watch::resume() {
  core_->paused = false;
  core_->arm();
}

Reader::Reader(Loop& loop, util::Fd fd, std::function<void(std::string_view)> on_bytes,
               std::function<void()> on_end)
    : on_bytes_(std::move(on_bytes)),
      on_end_(std::move(on_end)),
      watch_(loop, std::move(fd), [this] { read_once(); }) {}

void Reader::resume() {
  if (!ended_) watch_.resume();
}

void Reader::drain() {
  // More than a pipe holds, but an end all the same if a process outside the job keeps writing.
  constexpr size_t most = size_t{4} << 20U;
  for (size_t total = 0, count = 1; total < most && count > 0; total += count) count = read_once();
}

ssize_t Reader::receive(char* buffer, size_t size) {
  if (!on_descriptor_) return ::read(fd(), buffer, size);
  iovec bytes{buffer, size};
  int descriptor = -1;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof descriptor)> control{};
  msghdr message{};
  message.msg_iov = &bytes;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = CMSG_LEN(sizeof descriptor);
  const ssize_t count = ::recvmsg(fd(), &message, MSG_CMSG_CLOEXEC);
  if (const auto* rights = count > 0 ? CMSG_FIRSTHDR(&message) : nullptr) {
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    on_descriptor_(util::Fd(descriptor));
  }
  return count;
}

size_t Reader::read_once() {
  if (ended_) return 0;
  constexpr int usual_pipe = 64 << 10;
  std::array<char, size_t{4} * usual_pipe> buffer;
  const ssize_t count = receive(buffer.data(), buffer.size());
  // Only a pipe that fills up grows, since a user's pipes share one budget.
  if (count == usual_pipe && ::fcntl(fd(), F_GETPIPE_SZ) == usual_pipe)
    ::fcntl(fd(), F_SETPIPE_SZ, static_cast<int>(buffer.size()));
  if (count > 0) {
    on_bytes_({buffer.data(), static_cast<size_t>(count)});
    return static_cast<size_t>(count);
  }
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  // A pty reports its end as EIO.
  ended_ = true;
  watch_.pause();
  on_end_();
  return 0;
}

}  // namespace safelaunch::process
