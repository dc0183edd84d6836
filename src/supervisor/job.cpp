#include "safelaunch/supervisor/job.hpp"

#include <fmt/format.h>

#include "safelaunch/diagnosis/diagnose.hpp"
#include "safelaunch/report/json.hpp"
#include "safelaunch/report/verdict.hpp"
#include "safelaunch/supervisor/attempt_runner.hpp"
#include "safelaunch/supervisor/error_files.hpp"

namespace safelaunch::supervisor {
namespace {

using model::Outcome;

class Job {
 public:
  explicit Job(JobContext& job) : job_(job) {
    report_.run_id = job.site.run_id;
    report_.started_at = util::Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
  }

  int run() {
    const model::Workload workload{.command = job_.options.command};
    const int max_restarts = job_.options.max_restarts.value_or(0);
    for (int attempt = 0;; ++attempt) {
      write_report();
      const auto result = run_attempt(job_, workload, attempt, max_restarts);
      report_.attempts.push_back({result.evidence, diagnose(result)});
      if (!result.failed || result.survivors || result.unrunnable || job_.outside_signal ||
          attempt == max_restarts) {
        return conclude(result);
      }
      job_.console.say(fmt::format("{}; restart {} of {}", report_.attempts.back().diagnosis->headline,
                                   attempt + 1, max_restarts));
    }
  }

 private:
  /// Our own mistakes must not change how the job ends.
  void try_to(std::string_view what, const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& error) {
      job_.console.warn_once("internal", fmt::format("could not {} ({})", what, error.what()));
    }
  }

  std::optional<model::Diagnosis> diagnose(const AttemptResult& result) {
    if (!result.failed && !result.evidence.stop_signal) return std::nullopt;
    std::optional<model::Diagnosis> diagnosis;
    try_to("diagnose the failure", [&] { diagnosis = diagnosis::diagnose(result.evidence); });
    return diagnosis.value_or(model::Diagnosis{.headline = "the job failed", .summary = "The job failed."});
  }

  bool write_report() {
    bool written = false;
    try_to("write the report",
           [&] { written = job_.run_directory.write("report.json", report::report_json(report_)); });
    return written;
  }

  [[nodiscard]] int exit_status(const AttemptResult& last) const {
    if (last.evidence.stop_signal) return 128 + *last.evidence.stop_signal;
    if (!last.failed) return 0;
    if (last.unrunnable && report_.attempts.size() == 1 &&
        report_.diagnosis->cause == model::Cause::usage_error)
      return 2;
    if (job_.options.wrap && !last.evidence.ranks.empty()) {
      const auto& command = last.evidence.ranks.front();
      if (command.exit && !command.stopped_by_us) return command.exit->shell_status();
    }
    return 1;
  }

  int conclude(const AttemptResult& last) {
    report_.diagnosis = report_.attempts.back().diagnosis;
    report_.outcome = last.evidence.stop_signal      ? Outcome::interrupted
                      : last.failed                  ? Outcome::failed
                      : report_.attempts.size() == 1 ? Outcome::succeeded
                                                     : Outcome::recovered;
    // A recovered run keeps the failure that it recovered from.
    if (report_.outcome == Outcome::recovered) report_.diagnosis = report_.attempts.rbegin()[1].diagnosis;
    const int status = exit_status(last);
    report_.exit_status = status;
    const bool written = write_report();
    if (report_.outcome == Outcome::succeeded) job_.run_directory.keep_only_report();
    if (last.failed) {
      try_to("write TORCHELASTIC_ERROR_FILE",
             [&] { pass_on_error_file(job_.site, last.plan, last.evidence, *report_.diagnosis); });
    }

    // The verdict comes last on the screen, also where stdout takes another way there.
    if (!job_.wait_for({&job_.console.writer(model::Stream::out)})) {
      job_.console.warn_once("console", "nothing is reading stdout, so the end of the output was dropped");
    }
    if (status != 0) show_verdict(*report_.diagnosis, written, last.unrunnable && status == 2);
    job_.wait_for({&job_.console.writer(model::Stream::err)});
    return status;
  }

  void show_verdict(const model::Diagnosis& diagnosis, bool report_written, bool in_one_line) {
    if (in_one_line) return job_.console.say(diagnosis.headline);
    std::vector<report::Pointer> pointers;
    if (report_written) pointers.push_back({"Report", job_.run_directory.path() / "report.json"});
    job_.console.print("\n" + report::render_verdict(diagnosis, pointers, job_.console.wants_colour()));
  }

  JobContext& job_;
  model::Report report_;
};

}  // namespace

int run_job(const plan::Options& options, const plan::Site& site, process::Lifeline lifeline) {
  JobContext job(options, site, std::move(lifeline));
  return Job(job).run();
}

}  // namespace safelaunch::supervisor
