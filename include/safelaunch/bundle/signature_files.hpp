#pragma once

#include <string>
#include <vector>

#include "safelaunch/logs/signatures.hpp"

namespace safelaunch::bundle {

/// Holds files and folders, with ':' between them.
inline constexpr const char* signatures_variable = "SAFELAUNCH_SIGNATURES";

/// The built-in signatures, with those of the given TOML files and folders, whose examples are run first.
/// Throws a UsageError with the file and line of a mistake.
logs::Signatures load_signatures(const std::vector<std::string>& paths);

}  // namespace safelaunch::bundle
