#include "safelaunch/report/status.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "commands.hpp"
#include "safelaunch/bundle/limits.hpp"
#include "safelaunch/process/unix_socket.hpp"
#include "safelaunch/supervisor/status_server.hpp"
#include "safelaunch/util/error.hpp"
#include "safelaunch/util/nesting.hpp"

namespace safelaunch::launcher {
namespace {

constexpr size_t largest_status = size_t{256} << 20U;

/// Throws util::UsageError for JSON that is past a limit.
std::string within_limits(std::string_view json, const std::string& source) {
  try {
    if (json.size() > largest_status)
      throw std::runtime_error("it is larger than 256 MiB, which is the limit");
    if (bundle::count_json_values(json) > bundle::most_json_values)
      throw std::runtime_error(
          fmt::format("it passes the limit of {} JSON values", bundle::most_json_values));
    return util::checked_json(json);
  } catch (const std::runtime_error& error) {
    throw util::UsageError(fmt::format("cannot read {}: {}", source, error.what()));
  }
}

constexpr auto status_usage = R"(safelaunch status [--json] [--stacks] [RUN_DIR]

Shows each rank of a running or finished job, without disturbing it. The default is the
newest run under ./safelaunch-runs, and a running one before a finished one.

  --stacks   show where each rank is
  --json     print JSON
)";

/// The run's own, or one for each of its nodes that keeps a folder here.
std::vector<std::filesystem::path> status_links(const std::filesystem::path& run) {
  std::vector<std::filesystem::path> links = {run / supervisor::status_link_name};
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(run, ignored)) {
    if (entry.path().filename().string().starts_with("node_"))
      links.push_back(entry.path() / supervisor::status_link_name);
  }
  std::erase_if(links, [&](const auto& link) { return !std::filesystem::is_symlink(link, ignored); });
  return links;
}

std::filesystem::path newest_run() {
  std::vector<std::tuple<bool, std::filesystem::file_time_type, std::filesystem::path>> runs;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(supervisor::default_runs_folder, ignored)) {
    std::error_code missing;
    const auto written = std::filesystem::last_write_time(entry.path() / "report.json", missing);
    const bool running = std::ranges::any_of(
        status_links(entry.path()), [&](const auto& link) { return std::filesystem::exists(link, ignored); });
    if (!missing) runs.emplace_back(running, written, entry.path());
  }
  if (runs.empty()) throw util::UsageError("there is no run under ./safelaunch-runs; name a run directory");
  return std::get<2>(*std::max_element(runs.begin(), runs.end()));
}

/// Empty where no launcher is there to answer.
std::string ask_launcher(const std::filesystem::path& link) {
  std::error_code no_link;
  const auto socket = std::filesystem::read_symlink(link, no_link);
  if (no_link) return {};
  util::Fd connection;
  try {
    connection = process::connect_unix(socket);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::permission_denied)
      throw std::runtime_error("only the job's owner can ask for its status");
    return {};
  }
  const timeval patience{.tv_sec = 20, .tv_usec = 0};
  ::setsockopt(connection.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  std::string reply;
  std::array<char, 65536> buffer;
  for (ssize_t count = 0; reply.size() <= largest_status &&
                          (count = ::read(connection.get(), buffer.data(), buffer.size())) != 0;) {
    if (count < 0 && errno == EAGAIN)
      throw std::runtime_error("the launcher has not answered in 20 s; it may be suspended");
    if (count < 0) return {};
    reply.append(buffer.data(), static_cast<size_t>(count));
  }
  return reply;
}

model::JobStatus status_of_run(const std::filesystem::path& run) {
  std::optional<model::JobStatus> live;
  for (const auto& link : status_links(run)) {
    const auto reply = ask_launcher(link);
    if (reply.empty()) continue;
    auto node = report::read_status_json(within_limits(reply, "the launcher's answer"));
    if (live) {
      std::ranges::move(node.ranks, std::back_inserter(live->ranks));
      std::ranges::sort(live->ranks, {}, [](const auto& rank) { return rank.rank; });
    } else {
      live = std::move(node);
    }
  }
  if (live) return *live;
  const auto text = util::read_file(run / "report.json", largest_status + 1);
  if (!text)
    throw util::UsageError(
        fmt::format("cannot read {}: {}", (run / "report.json").string(), util::last_error().message()));
  const auto json = within_limits(*text, run / "report.json");
  try {
    auto status = report::status_from_report(json);
    if (status.outcome == "running")
      status.summary =
          "Its launcher does not answer here: it is between attempts, on another machine, or was killed.";
    return status;
  } catch (const std::exception&) {
    throw util::UsageError((run / "report.json").string() + " is not a safelaunch report");
  }
}

}  // namespace

int status_command(const Arguments& arguments) {
  bool json = false;
  bool stacks = false;
  std::filesystem::path run;
  for (const auto& word : arguments) {
    if (word == "--help" || word == "-h") return util::write_all(STDOUT_FILENO, status_usage) ? 1 : 0;
    if (word == "--json") {
      json = true;
    } else if (word == "--stacks") {
      stacks = true;
    } else if (word.starts_with('-') || !run.empty()) {
      throw util::UsageError(
          fmt::format("status does not take '{}'; it takes --json, --stacks and one run directory", word));
    } else {
      run = word;
    }
  }
  const auto status = status_of_run(run.empty() ? newest_run() : run);
  return util::write_all(STDOUT_FILENO,
                         json ? report::status_json(status, stacks) : report::render_status(status, stacks))
             ? 1
             : 0;
}

}  // namespace safelaunch::launcher
