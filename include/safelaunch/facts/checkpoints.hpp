#pragma once

#include <filesystem>
#include <set>
#include <vector>

#include "safelaunch/policy/facts.hpp"
#include "safelaunch/policy/probe_notes.hpp"

namespace safelaunch::facts {

struct CheckpointSearch {
  const std::vector<policy::CheckpointFormat>& formats;
  const policy::Script& script;
  /// What the script's relative paths start from.
  std::filesystem::path directory;
  /// Output folders that the probe saw, which the command may not name.
  std::set<std::string> trainer_folders;
  std::vector<policy::SavedFile> saved;
  /// Seconds since 1970. Anything older is another run's.
  double since = 0;
  int world_size = 0;
};

/// Oldest first.
std::vector<policy::Checkpoint> find_checkpoints(const CheckpointSearch& search);

}  // namespace safelaunch::facts
