#pragma once

#include "safelaunch/policy/facts.hpp"
#include "safelaunch/policy/recipes.hpp"

namespace safelaunch::policy {

inline constexpr std::string_view out_of_sight = "it is not to be seen from this node";

/// Sorts the run's files into checkpoints, oldest first, and sets each file's `part_of`.
std::vector<Checkpoint> group_checkpoints(std::vector<model::SavedFile>& files, const Recipes& recipes,
                                          const Facts& facts);

/// The one to go on from: the newest complete one of the surest kind. Null where none is complete.
const Checkpoint* newest_complete(const std::vector<Checkpoint>& checkpoints);

/// That one, unless it may as well be some other output of the job.
std::optional<model::Checkpoint> checkpoint_to_report(const Facts& facts);

}  // namespace safelaunch::policy
