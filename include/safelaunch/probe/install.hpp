#pragma once

#include <filesystem>

namespace safelaunch::probe {

/// Writes the probe into `folder`, for PYTHONPATH, but for the files that are there already. Throws
/// std::system_error.
void install(const std::filesystem::path& folder);

}  // namespace safelaunch::probe
