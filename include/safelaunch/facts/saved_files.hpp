#pragma once

#include <filesystem>
#include <vector>

#include "safelaunch/model/training.hpp"

namespace safelaunch::facts {

/// Looks at the file on disk, and sets its `content` and `damage`. False if it is not there.
bool examine(model::SavedFile& file);

/// Whether they are links to one file, or copies of one zip archive, as torch.save writes.
bool are_the_same(const std::string& one, const std::string& other);

/// Examines each, and drops those that are gone. One that may be on another node's own disk stays, as out of
/// sight. `node` is this one.
void examine_all(std::vector<model::SavedFile>& files, const std::string& node);

}  // namespace safelaunch::facts
