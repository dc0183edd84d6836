#include "safelaunch/doctor/pending_checks.hpp"

#include <csignal>
#include <thread>
#include <utility>

#include "findings.hpp"

namespace safelaunch::doctor {

void run_detached(std::function<void()> work) {
  std::thread([work = std::move(work)] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    work();
  }).detach();
}

void PendingChecks::start(std::string id, util::Seconds limit, std::function<Check()> check) {
  pending_.push_back({std::move(id), limit, util::deadline_in(limit), in_background(std::move(check))});
}

std::vector<Check> PendingChecks::collect() {
  std::vector<Check> checks;
  for (const Pending& pending : std::exchange(pending_, {})) {
    if (pending.result.wait_until(pending.deadline) == std::future_status::ready) {
      checks.push_back(guarded(pending.id, [&] { return pending.result.get(); }));
    } else {
      checks.push_back(
          {pending.id, Status::skip, "it did not finish within " + util::format_duration(pending.limit)});
    }
  }
  return checks;
}

Check guarded(const std::string& id, const std::function<Check()>& check) {
  constexpr size_t longest_text = 1000;
  try {
    Check result = check();
    result.detail = util::printable(result.detail, longest_text);
    result.advice = util::printable(result.advice, longest_text);
    return result;
  } catch (const std::exception& error) {
    return {id, Status::skip, "it could not run: " + util::printable(error.what())};
  }
}

}  // namespace safelaunch::doctor
