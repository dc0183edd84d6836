#pragma once

#include <functional>
#include <optional>

#include "safelaunch/model/position.hpp"
#include "safelaunch/process/loop.hpp"
#include "safelaunch/process/spawn.hpp"

namespace safelaunch::probe {

/// Adds the main thread's frames from the JSON of `py-spy dump`. Python frames only fill a stack that is
/// empty.
void read_py_spy_dump(std::string_view json, int pid, model::Position& position);

/// One run of py-spy, which pauses its target with ptrace. It is killed if it is still there when this goes.
class PySpy {
 public:
  /// Throws std::system_error.
  PySpy(process::Loop& loop, const std::string& program, int target, bool native,
        const process::Inheritance& inheritance, std::function<void()> on_done);
  ~PySpy();

  [[nodiscard]] bool done() const { return reader_->ended(); }
  [[nodiscard]] const std::string& output() const { return output_; }

 private:
  int pid_ = 0;
  std::string output_;
  std::optional<process::Reader> reader_;
};

}  // namespace safelaunch::probe
