#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "safelaunch/model/workload.hpp"

namespace safelaunch::model {

enum class Stream { out, err };
inline constexpr std::array both_streams = {Stream::out, Stream::err};

constexpr size_t index_of(Stream stream) { return static_cast<size_t>(stream); }
constexpr std::string_view log_name(Stream stream) {
  return stream == Stream::out ? "stdout.log" : "stderr.log";
}

/// Where one stream of one process goes, besides the run directory.
struct Route {
  bool console = true;
  /// A file under --log-dir. A stream that goes to both is teed, and its lines carry the prefix.
  bool log_file = false;

  [[nodiscard]] bool teed() const { return console && log_file; }
  bool operator==(const Route&) const = default;
};

struct ProcessPlan {
  /// A wrapped command has none.
  std::optional<int> rank;
  int local_rank = 0;
  std::vector<std::string> argv;
  /// What is set on top of the inherited environment.
  Environment environment;
  /// The GPU that this rank is expected to use, as CUDA_VISIBLE_DEVICES would name it.
  std::string gpu;
  /// The CPUs that it is bound to. Empty leaves it unbound.
  std::vector<int> cpus;
  std::array<Route, 2> routes;
  std::string tee_prefix;
};

/// One attempt's processes on this node, by local rank.
struct Plan {
  int attempt = 0;
  std::optional<int> world_size;
  /// The job's GPUs, as CUDA_VISIBLE_DEVICES names them. Nothing means all, unlisted.
  std::optional<std::vector<std::string>> gpus;
  std::vector<ProcessPlan> processes;
};

}  // namespace safelaunch::model
