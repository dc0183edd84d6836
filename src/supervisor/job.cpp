#include "safelaunch/supervisor/job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <ranges>

#include "safelaunch/report/verdict.hpp"
#include "safelaunch/supervisor/crew.hpp"
#include "safelaunch/supervisor/error_files.hpp"

namespace safelaunch::supervisor {
namespace {

using model::Outcome;
using Standing = Crew::Standing;

class Job {
 public:
  Job(JobContext& job, std::optional<policy::Policy> policy)
      : job_(job), post_mortem_(job, policy), relauncher_(job, std::move(policy)) {
    report_.run_id = job.site.run_id;
  }

  int run() {
    while (true) {
      own_.reset();
      auto call = crew_->muster();
      auto verdict = std::holds_alternative<Muster>(call) ? take_part(std::get<Muster>(std::move(call)))
                                                          : std::get<Verdict>(std::move(call));
      if (verdict.attempt) report_.attempts.push_back(std::move(*verdict.attempt));
      if (!verdict.again) return conclude(verdict);
      if (!own_) continue;
      write_report();
      clear_leftovers(Leftovers::Fate::end_now);
      try_to(job_, "wait for the relaunch", [&] { relauncher_.wait_for_next(own_->evidence); });
    }
  }

 private:
  Verdict take_part(Muster muster) {
    // With several nodes, there is no run directory until they have met.
    if (!std::exchange(has_run_, true)) write_report();
    muster.attempt = relauncher_.attempts_made();
    muster.restarts = relauncher_.failures();
    muster.max_restarts = relauncher_.max_restarts();
    muster.saves = std::make_shared<SavesSoFar>(relauncher_.saves_so_far());
    auto [result, leftovers] = run_attempt(job_, relauncher_.workload(), muster);
    own_ = std::move(result);
    leftovers_ = std::move(leftovers);
    try_to(job_, "note the attempt", [&] { post_mortem_.note_attempt(own_->plan, own_->evidence); });
    return crew_->settle(*own_);
  }

  void clear_leftovers(Leftovers::Fate fate) {
    if (const auto leftovers = std::move(leftovers_)) leftovers->clear(fate);
  }

  void write_report() {
    report_.started_at = crew_->started_at();
    try_to(job_, "write the report",
           [&] { post_mortem_.write_report(report_, crew_->standing() != Standing::follower); });
  }

  /// The diagnosis of the last attempt that has one, leaving out the `skipped` latest attempts.
  [[nodiscard]] std::optional<model::Diagnosis> latest_diagnosis(int skipped) const {
    for (const auto& attempt : report_.attempts | std::views::reverse) {
      if (skipped-- <= 0 && attempt.diagnosis) return attempt.diagnosis;
    }
    return std::nullopt;
  }

  void sum_up(const Verdict& last) {
    const auto& decision = relauncher_.decision();
    // A recovered run keeps the failure that it recovered from.
    report_.diagnosis = latest_diagnosis(0);
    if (auto before = latest_diagnosis(1); before && decision.last_failure_is_ours)
      report_.diagnosis = std::move(before);
    report_.outcome = last.stop_signal    ? Outcome::interrupted
                      : last.failed       ? Outcome::failed
                      : report_.diagnosis ? Outcome::recovered
                                          : Outcome::succeeded;
    if (report_.outcome == Outcome::failed) report_.stop_reason = decision.reason;
    report_.exit_status = last.exit_status;
  }

  int conclude(const Verdict& last) {
    sum_up(last);
    write_report();
    if (last.failed && own_ && report_.diagnosis) {
      try_to(job_, "write TORCHELASTIC_ERROR_FILE",
             [&] { pass_on_error_file(job_.site, own_->plan, own_->evidence, *report_.diagnosis); });
    }

    // The verdict comes last on the screen, also where stdout takes another way there.
    job_.wait_for({&job_.console.writer(model::Stream::out)}, util::Seconds(1));
    const auto warnings =
        report_.attempts.empty() ? std::vector<model::Warning>() : report_.attempts.back().warnings;
    for (const auto& warning : warnings)
      try_to(job_, "show a warning", [&] { post_mortem_.show_warning(warning); });
    if (report_.outcome == Outcome::recovered) relauncher_.announce_recovery();
    std::string verdict;
    if (last.exit_status != 0 && report_.diagnosis)
      try_to(job_, "show the verdict", [&] { verdict = show_verdict(*report_.diagnosis, last.unrunnable); });
    try_to(job_, "write the bundle", [&] { add_bundle(last); });

    clear_leftovers(last.stop_signal ? Leftovers::Fate::end_now : Leftovers::Fate::finish_their_work);
    const bool speaks_for_all = crew_->standing() == Standing::leader;
    if (speaks_for_all && report_.diagnosis && report_.outcome != Outcome::interrupted) {
      const auto event = last.failed ? policy::HookEvent::failed : policy::HookEvent::recovered;
      try_to(job_, "run the hooks", [&] { relauncher_.run_hooks(event, report_.diagnosis->cause); });
    }
    finish_output();
    if (speaks_for_all && !last.failed && !last.stop_signal) relauncher_.journals().remove();
    if (report_.outcome == Outcome::succeeded && report_.exit_status == 0 && warnings.empty())
      job_.run_directory.keep_only_report();
    try_to(job_, "tell the scheduler", [&] { scheduler_.conclude(report_, verdict, speaks_for_all); });
    job_.wait_for({&job_.console.writer(model::Stream::err)});
    if (speaks_for_all) crew_->disband(bundle_path());
    return *report_.exit_status;
  }

  /// Waits for the readers of our output. A job whose output is not whole has no status 0.
  void finish_output() {
    auto& console = job_.console;
    const bool whole =
        job_.wait_for({&console.writer(model::Stream::out), &console.writer(model::Stream::err)});
    if (!whole) console.say("the reader of the output is too slow to wait for, so the end of it was dropped");
    if (report_.exit_status != 0 || (whole && !console.has_lost_output())) return;
    report_.exit_status = whole ? 1 : 128 + job_.outside_signal.value_or(SIGTERM);
    write_report();
    console.say(fmt::format("the job succeeded, but some of its output could not be written; a copy is in {}",
                            job_.run_directory.path().string()));
  }

  /// Returns it without colour.
  std::string show_verdict(model::Diagnosis diagnosis, bool in_one_line) {
    if (in_one_line) {
      job_.console.say(diagnosis.headline);
      return "safelaunch: " + diagnosis.headline;
    }
    if (!report_.stop_reason.empty())
      diagnosis.advice.push_back(report::stop_label(report_) + report_.stop_reason + ".");
    for (auto& line : scheduler_.advice(report_)) diagnosis.advice.push_back(std::move(line));
    const auto& suggestion = relauncher_.suggestion();
    if (suggestion && !suggestion->caution.empty()) diagnosis.advice.push_back(suggestion->caution);
    return post_mortem_.show_verdict(std::move(diagnosis), suggestion ? suggestion->command : "");
  }

  void add_bundle(const Verdict& last) {
    const bool due = PostMortem::is_due(report_) && !last.unrunnable;
    const Crew::Collector collect = [this](uint64_t budget) { return post_mortem_.collect(report_, budget); };
    auto members = crew_->gather(due ? collect : nullptr, post_mortem_.whole_budget());
    if (due && crew_->standing() != Standing::follower)
      return post_mortem_.write_bundle(report_, std::move(members));
    const auto leaders_bundle = crew_->await_leader();
    if (due || (last.exit_status != 0 && !last.unrunnable)) post_mortem_.show_report_path(leaders_bundle);
  }

  [[nodiscard]] std::string bundle_path() const {
    if (report_.bundle.empty()) return "";
    std::error_code ignored;
    return std::filesystem::absolute(job_.run_directory.documents() / report_.bundle, ignored);
  }

  JobContext& job_;
  PostMortem post_mortem_;
  Relauncher relauncher_;
  SchedulerLink scheduler_{job_, relauncher_};
  Judge judge_{job_, relauncher_, scheduler_};
  std::unique_ptr<Crew> crew_ = job_.options.cluster ? make_crew_of_several(job_, judge_, post_mortem_)
                                                     : make_crew_of_one(job_, judge_);
  model::Report report_;
  /// This node's part in the latest attempt, if it had one.
  std::optional<AttemptResult> own_;
  std::unique_ptr<Leftovers> leftovers_;
  bool has_run_ = false;
};

}  // namespace

int run_job(const plan::Options& options, const plan::Site& site, std::optional<policy::Policy> policy,
            process::Lifeline lifeline) {
  JobContext job(options, site, std::move(lifeline));
  return Job(job, std::move(policy)).run();
}

}  // namespace safelaunch::supervisor
