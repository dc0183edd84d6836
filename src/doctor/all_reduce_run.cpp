#include "all_reduce_run.hpp"

#include <algorithm>
#include <deque>
#include <limits>

#include "safelaunch/util/text.hpp"

namespace safelaunch::doctor {
namespace {

class ScratchFolder {
 public:
  ScratchFolder() : path_(std::filesystem::temp_directory_path() / "safelaunch-doctor-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::system_error(util::last_error(), "cannot make " + path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

void keep_to_loopback(model::Environment& environment) {
  environment["NCCL_SOCKET_IFNAME"] = "=lo";
  environment["NCCL_SOCKET_FAMILY"] = "AF_INET";
  environment["GLOO_SOCKET_IFNAME"] = "lo";
  environment["NCCL_IB_DISABLE"] = "1";
  environment["NCCL_OOB_NET_ENABLE"] = "0";
  environment["NCCL_NET"] = "Socket";
  environment["NCCL_NET_PLUGIN"] = "none";
  environment.erase("NCCL_COMM_ID");
  // A running job may own NCCL's status port and its log file.
  environment["NCCL_RAS_ENABLE"] = "0";
  environment["NCCL_DEBUG_FILE"] = "";
  environment["NCCL_DEBUG"] = "WARN";
}

AllReduceOutcome await_ranks(std::deque<SelfTestProcess>& processes, util::Seconds timeout) {
  using enum AllReduceOutcome::Result;
  const auto deadline = util::deadline_in(timeout);
  std::vector<bool> done(processes.size());
  double slowest = std::numeric_limits<double>::max();
  while (std::ranges::count(done, false) > 0) {
    if (std::chrono::steady_clock::now() >= deadline)
      return {failed, 0, "hung for " + util::format_duration(timeout)};
    // In turns, since the ranks that wait for one that has failed never end by themselves.
    for (size_t rank = 0; rank < processes.size(); ++rank) {
      if (done[rank]) continue;
      const TestMessage message = processes[rank].next(util::deadline_in(util::Seconds(0.005)));
      if (message.word == "silent") continue;
      if (message.word == "unsupported") return {unsupported, 0, message.rest};
      if (message.word != "pass") {
        return {failed, 0, what_went_wrong(message, timeout), rank};
      }
      done[rank] = true;
      slowest = std::min(slowest, util::parse_number<double>(message.rest).value_or(0));
    }
  }
  return {passed, slowest};
}

}  // namespace

AllReduceOutcome run_all_reduce(const std::vector<std::string>& command, model::Environment environment,
                                size_t ranks, util::Seconds timeout) {
  keep_to_loopback(environment);
  const ScratchFolder folder;
  std::deque<SelfTestProcess> processes;
  for (size_t rank = 0; rank < ranks; ++rank) {
    auto words = command;
    words.insert(words.end(),
                 {"allreduce", std::to_string(rank), std::to_string(ranks), folder.path() + "/id"});
    processes.emplace_back(words, environment);
  }
  AllReduceOutcome outcome = await_ranks(processes, timeout);
  for (SelfTestProcess& process : processes) process.kill();
  return outcome;
}

}  // namespace safelaunch::doctor
