#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "safelaunch/plan/make_plan.hpp"
#include "safelaunch/process/signals.hpp"
#include "safelaunch/process/starter.hpp"
#include "safelaunch/supervisor/console.hpp"
#include "safelaunch/supervisor/run_directory.hpp"
#include "safelaunch/supervisor/scratch_directory.hpp"

namespace safelaunch::supervisor {

class Peers;

/// What lasts from a job's start to its end, across attempts.
struct JobContext {
  JobContext(const plan::Options& options, const plan::Site& site, process::Lifeline lifeline);

  /// Waits until the writers are done. Gives up, and returns false, where one takes nothing for `patience`.
  /// In a job that was stopped from outside that is ten seconds at most, and a signal during the wait leaves
  /// it one.
  bool wait_for(const std::vector<const process::Writer*>& writers,
                util::Seconds patience = util::Seconds::max());

  const plan::Options& options;
  const plan::Site& site;
  process::Lifeline lifeline;
  /// torchrun's folder for this run, or empty.
  std::filesystem::path log_directory;
  process::Loop loop;
  process::Signals signals{loop, lifeline};
  Console console{loop};
  /// In a job of several nodes it is opened once they have met.
  RunDirectory run_directory{console};
  ScratchDirectory scratch;
  std::unique_ptr<process::Starter> starter;
  /// Null in a job of one node.
  Peers* peers = nullptr;
  /// The first stop signal from outside, whenever it came. No attempt follows one.
  std::optional<int> outside_signal;
  /// Nobody waits for our output any more.
  bool hurried = false;
};

}  // namespace safelaunch::supervisor
