#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "safelaunch/process/sink.hpp"
#include "safelaunch/supervisor/console.hpp"

namespace safelaunch::supervisor {

constexpr auto default_runs_folder = "safelaunch-runs";

/// Where a run keeps its report and its captured output. Whatever goes wrong with it costs one warning.
class RunDirectory {
 public:
  /// An empty `chosen` takes a new folder under ./safelaunch-runs. One that cannot be made gives way to a
  /// temporary one.
  RunDirectory(const std::string& chosen, Console& console);

  /// As the user would type it. Empty where no folder could be had at all.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// "attempt_0/2/stderr.log"
  static std::string capture_name(int attempt, int local_rank, model::Stream stream);

  /// Makes attempt_N with a folder for each process, and returns its absolute path, or an empty one.
  std::filesystem::path prepare_attempt(int attempt, int processes);
  /// Null where the file cannot be made.
  std::unique_ptr<process::Sink> open_capture(const std::string& name, bool whole);
  /// Replaces a file atomically, and says whether that worked.
  bool write(const std::string& name, std::string_view content);
  void complain(std::error_code error);
  /// In a folder of our own choosing, removes all but report.json.
  void keep_only_report() const;

 private:
  std::error_code claim(const std::filesystem::path& path);

  Console& console_;
  std::filesystem::path path_;
  bool chosen_by_us_;
  util::Fd lock_;
};

/// TMPDIR, or /tmp where that is no folder.
std::filesystem::path temporary_root();

}  // namespace safelaunch::supervisor
