#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace safelaunch::facts {

/// The text of each shell script and Makefile that the command names, and of those that they name in turn.
/// It reads 32 files at most, of up to 64 KiB each.
std::map<std::filesystem::path, std::string> read_shell_scripts(const std::vector<std::string>& command);

}  // namespace safelaunch::facts
