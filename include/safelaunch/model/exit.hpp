#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace safelaunch::model {

/// How a process ended: by a signal, or else with a status.
struct Exit {
  int code = 0;
  int signal = 0;
  bool core_dumped = false;

  [[nodiscard]] bool ok() const { return code == 0 && signal == 0; }
  /// What a shell would report.
  [[nodiscard]] int shell_status() const { return signal != 0 ? 128 + signal : code; }
  bool operator==(const Exit&) const = default;
};

/// "SIGSEGV", or "signal 40" for one with no name.
std::string signal_name(int signal);
std::optional<int> signal_from_name(std::string_view name);

/// "died of SIGSEGV" or "exited with status 11".
std::string describe(const Exit& exit);

}  // namespace safelaunch::model
