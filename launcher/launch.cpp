#include <unistd.h>

#include "command_line.hpp"
#include "commands.hpp"
#include "preflight.hpp"
#include "relaunching.hpp"
#include "safelaunch/plan/pinning.hpp"
#include "safelaunch/process/environment.hpp"
#include "safelaunch/process/guardian.hpp"
#include "safelaunch/scheduler/surroundings.hpp"
#include "safelaunch/supervisor/diagnosis_witnesses.hpp"
#include "safelaunch/supervisor/job.hpp"
#include "safelaunch/supervisor/site.hpp"
#include "safelaunch/util/error.hpp"
#include "safelaunch/util/file.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::launcher {
namespace {

int print_and_succeed(std::string_view text) { return util::write_all(STDOUT_FILENO, text) ? 1 : 0; }

/// An elastic job can do without this node, and must not be stopped for it.
void check_runnable_or_note(const plan::Options& options, const model::Plan& preview, plan::Site& site) {
  try {
    supervisor::check_runnable(options, preview, site);
  } catch (const util::UsageError& error) {
    const auto& cluster = options.cluster;
    if (!cluster || cluster->least_nodes < cluster->most_nodes || options.dry_run) throw;
    site.unrunnable = error.what();
    site.notices.push_back(site.unrunnable + "; waiting up to " +
                           util::format_duration(supervisor::time_to_tell_of_usage_error) +
                           " to tell the other nodes");
  }
}

}  // namespace

int launch_command(const Arguments& arguments) {
  const auto environment = scheduler::without_stale_variables(process::current_environment());
  const auto request = read_command_line(arguments, environment);
  if (const auto* printout = std::get_if<Printout>(&request)) return print_and_succeed(printout->text);

  auto options = std::get<plan::Options>(request);
  options.launcher_words = launcher_words(arguments, options.command);
  const auto policy = policy_for_launch(options, environment);
  auto site = supervisor::survey_site(options, environment);
  const auto preview = supervisor::preview_plan(options, site);
  check_runnable_or_note(options, preview, site);
  supervisor::check_own_signatures(environment);
  for (const auto& notices : {options.notices, site.notices, plan::pinning_warnings(options, preview)}) {
    for (const auto& notice : notices) {
      std::ignore = util::write_all(STDERR_FILENO, "safelaunch: " + util::printable(notice) + "\n");
    }
  }
  if (options.preflight && !passes_preflight(options, site, preview)) return 1;
  if (options.dry_run) return print_and_succeed(plan::describe(preview));

  return process::run_guarded(options.stop_signals, options.wrap, [&](process::Lifeline lifeline) {
    return supervisor::run_job(options, site, policy, std::move(lifeline));
  });
}

}  // namespace safelaunch::launcher
