#pragma once

#include <functional>
#include <future>
#include <thread>
#include <vector>

#include "safelaunch/model/check.hpp"
#include "safelaunch/util/helper_process.hpp"

namespace safelaunch::doctor {

/// Unlike std::async's, this future can be abandoned: a dead file server may never let the thread return.
/// So `work` must own all that it uses.
template <typename Work>
auto in_background(Work work) {
  std::packaged_task<std::invoke_result_t<Work>()> task(std::move(work));
  auto result = task.get_future().share();
  std::thread(std::move(task)).detach();
  return result;
}

/// Checks that run side by side, each against its own deadline.
class PendingChecks {
 public:
  void start(std::string id, util::Seconds limit, std::function<model::Check()> check);

  /// In the order of their start. One that threw or ran out of time is skipped, with the reason.
  std::vector<model::Check> collect();

 private:
  struct Pending {
    std::string id;
    util::Seconds limit;
    util::Deadline deadline;
    std::shared_future<model::Check> result;
  };

  std::vector<Pending> pending_;
};

/// What `check` returns, or a skip that says what it threw.
model::Check guarded(const std::string& id, const std::function<model::Check()>& check);

}  // namespace safelaunch::doctor
