#pragma once

#include <filesystem>

namespace safelaunch::probe {

/// Writes the probe into `folder`, for PYTHONPATH, unless it is there already. Throws std::system_error.
void install(const std::filesystem::path& folder);

}  // namespace safelaunch::probe
