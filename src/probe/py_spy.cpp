#include "safelaunch/probe/py_spy.hpp"

#include <fcntl.h>
#include <poll.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "safelaunch/process/channel.hpp"

namespace safelaunch::probe {

void read_py_spy_dump(std::string_view json, int pid, model::Position& position) {
  constexpr size_t most_native_frames = 12;
  const auto threads = nlohmann::json::parse(json, nullptr, false);
  if (!threads.is_array()) return;
  for (const auto& thread : threads) {
    if (!thread.is_object() || thread.value("os_thread_id", nlohmann::json()) != pid) continue;
    model::Stack stack;
    for (const auto& frame : thread.at("frames")) {
      const auto& module = frame.at("module");
      const std::string name = frame.at("name");
      if (module.is_null()) {
        stack.insert(stack.begin(), {frame.at("filename"), frame.at("line"), name});
      } else if (stack.empty() && position.native_frames.size() < most_native_frames) {
        const std::string library = module;
        position.native_frames.push_back(name + " (" + library.substr(library.rfind('/') + 1) + ")");
      }
    }
    if (position.stack.empty()) position.stack = std::move(stack);
  }
}

PySpy::PySpy(process::Loop& loop, const std::string& program, int target, bool native,
             const process::Inheritance& inheritance, std::function<void()> on_done) {
  constexpr size_t longest_output = size_t{8} << 20U;
  auto channel = process::open_pipe();
  const util::Fd discard(::open("/dev/null", O_WRONLY | O_CLOEXEC));
  process::SpawnRequest request;
  request.argv = {program, "dump", "--json", "--full-filenames", "--pid", std::to_string(target)};
  if (native) request.argv.emplace_back("--native");
  request.output = {channel.theirs.get(), discard.get()};
  reader_.emplace(
      loop, std::move(channel.ours),
      [this](std::string_view bytes) { output_ += bytes.substr(0, longest_output - output_.size()); },
      std::move(on_done));
  pid_ = process::spawn(request, inheritance);
}

PySpy::~PySpy() {
  // While its output is open it has not been reaped, so the id is still its own.
  pollfd output{.fd = reader_->fd(), .events = POLLIN};
  ::poll(&output, 1, 0);
  if ((output.revents & POLLHUP) == 0) ::kill(pid_, SIGKILL);
}

}  // namespace safelaunch::probe
