#pragma once

#include "safelaunch/policy/guard.hpp"
#include "safelaunch/supervisor/save_journal.hpp"
#include "safelaunch/supervisor/witness.hpp"

namespace safelaunch::supervisor {

/// What an attempt is told of the run's checkpoints.
struct SavesSoFar {
  std::vector<model::SavedFile> files;
  /// This one's name in the job.
  std::string node;
  SaveJournals journals;
  /// Only for a policy's relaunch.
  std::optional<policy::Guard> guard;
};

/// Follows the files that the workers write, and stops a relaunch that is about to harm a checkpoint.
std::unique_ptr<Witness> make_save_witness(AttemptContext& attempt);

}  // namespace safelaunch::supervisor
