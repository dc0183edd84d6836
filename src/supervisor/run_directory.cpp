#include "safelaunch/supervisor/run_directory.hpp"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/file.h>
#include <unistd.h>

#include "safelaunch/util/random.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::supervisor {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t captured_head = uint64_t{4} << 20U;
constexpr uint64_t captured_tail = uint64_t{4} << 20U;

std::string new_run_name() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  return fmt::format("{:%Y%m%d-%H%M%S}-{}", local, util::random_word(4));
}

/// Moves an earlier run in the same folder to earlier_N, so that nothing is overwritten or mixed up.
void set_earlier_run_aside(const fs::path& folder) {
  std::error_code ignored;
  std::vector<fs::path> earlier;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name == "report.json" || (name.starts_with("attempt_") && util::parse_number<int>(name.substr(8)))) {
      earlier.push_back(entry.path());
    }
  }
  if (earlier.empty()) return;
  fs::path aside;
  for (int number = 1; aside.empty() || fs::exists(aside, ignored); ++number)
    aside = folder / fmt::format("earlier_{}", number);
  fs::create_directory(aside, ignored);
  for (const auto& path : earlier) fs::rename(path, aside / path.filename(), ignored);
}

}  // namespace

fs::path temporary_root() {
  std::error_code error;
  const auto root = fs::temp_directory_path(error);
  return error ? "/tmp" : fs::absolute(root, error);
}

RunDirectory::RunDirectory(const std::string& chosen, Console& console)
    : console_(console), chosen_by_us_(chosen.empty()) {
  const fs::path wanted = chosen_by_us_ ? fs::path(default_runs_folder) / new_run_name() : fs::path(chosen);
  const auto error = claim(wanted);
  if (!error) {
    if (const auto ignore_file = fs::path(default_runs_folder) / ".gitignore";
        chosen_by_us_ && ::access(ignore_file.c_str(), F_OK) != 0) {
      if (const auto failure = util::replace_file(ignore_file, "*\n")) complain(failure);
    }
    return;
  }
  const bool in_use = error == std::errc::operation_would_block;
  const bool homeless = (!in_use || claim(wanted / new_run_name())) &&
                        claim(temporary_root() / ("safelaunch-" + new_run_name()));
  console_.warn_once(
      "files",
      fmt::format("cannot use {} ({}); {}", wanted.string(), in_use ? "another job has it" : error.message(),
                  homeless ? "the job goes on without a report" : "using " + path_.string()));
}

std::error_code RunDirectory::claim(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) return error;
  util::Fd folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder || ::access(path.c_str(), W_OK) != 0) return util::last_error();
  // Some network file systems have no locks, which is no reason to refuse.
  if (::flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return util::last_error();
  set_earlier_run_aside(path);
  lock_ = std::move(folder);
  path_ = path;
  return {};
}

std::string RunDirectory::capture_name(int attempt, int local_rank, model::Stream stream) {
  return fmt::format("attempt_{}/{}/{}", attempt, local_rank, log_name(stream));
}

fs::path RunDirectory::prepare_attempt(int attempt, int processes) {
  if (path_.empty()) return {};
  std::error_code error;
  auto folder = fs::absolute(path_ / fmt::format("attempt_{}", attempt), error);
  for (int rank = 0; rank < processes && !error; ++rank)
    fs::create_directories(folder / std::to_string(rank), error);
  if (!error) return folder;
  complain(error);
  return {};
}

std::unique_ptr<process::Sink> RunDirectory::open_capture(const std::string& name, bool whole) {
  if (path_.empty()) return nullptr;
  try {
    return whole ? process::file_sink(path_ / name)
                 : process::capped_file_sink(path_ / name, captured_head, captured_tail);
  } catch (const std::system_error& error) {
    complain(error.code());
    return nullptr;
  }
}

bool RunDirectory::write(const std::string& name, std::string_view content) {
  if (path_.empty()) return false;
  const auto error = util::replace_file(path_ / name, content);
  if (error) complain(error);
  return !error;
}

void RunDirectory::complain(std::error_code error) {
  console_.warn_once("files",
                     fmt::format("cannot write to {} ({}); the job goes on, with an incomplete record",
                                 path_.string(), error.message()));
}

void RunDirectory::keep_only_report() const {
  if (!chosen_by_us_ || path_.empty()) return;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(path_, ignored)) {
    if (entry.path().filename() != "report.json") fs::remove_all(entry.path(), ignored);
  }
}

}  // namespace safelaunch::supervisor
