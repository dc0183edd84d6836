#include "safelaunch/supervisor/job_context.hpp"

#include <algorithm>

#include "safelaunch/supervisor/log_directory.hpp"
#include "safelaunch/supervisor/starter.hpp"

namespace safelaunch::supervisor {

JobContext::JobContext(const plan::Options& options, const plan::Site& site, process::Lifeline lifeline)
    : options(options),
      site(site),
      lifeline(std::move(lifeline)),
      log_directory(make_log_directory(options, site)),
      starter(make_starter(*this)) {
  if (!options.cluster) run_directory.open(options.run_dir);
  loop.on_error([this](const std::string& what) {
    console.warn_once("internal",
                      "internal error (" + what + "); the job goes on, but its report may be incomplete");
  });
  // Between attempts. Each attempt listens for itself.
  signals.listen([this](int signal) {
    if (!signals.stops_job(signal)) return;
    if (!outside_signal) outside_signal = signal;
    hurried = true;
  });
}

bool JobContext::wait_for(const std::vector<const process::Writer*>& writers, util::Seconds patience) {
  if (outside_signal) patience = std::min(patience, util::Seconds(10));
  const auto started = process::monotonic_now();
  process::Timer tick(loop);
  const auto all = [&](const auto& predicate) {
    return std::all_of(writers.begin(), writers.end(), predicate);
  };
  loop.run_until([&] {
    if (!tick.pending()) tick.start(util::Seconds(0.1), [] {});
    const auto waited = process::monotonic_now() - started;
    return all([&](const process::Writer* writer) {
      return writer->settled() ||
             (hurried ? waited.count() >= 1 : std::min(waited, writer->stalled_for()) >= patience);
    });
  });
  const bool settled = all([](const process::Writer* writer) { return writer->settled(); });
  // A writer's error is on its way to the loop.
  loop.run_ready();
  return settled;
}

}  // namespace safelaunch::supervisor
