#pragma once

#include <string>
#include <variant>
#include <vector>

#include "safelaunch/plan/options.hpp"

namespace safelaunch::launcher {

/// The answer to --help, --version or --print-completion.
struct Printout {
  std::string text;
};

/// Merges flags, SAFELAUNCH_* and PET_* variables. Throws util::UsageError.
std::variant<plan::Options, Printout> read_command_line(const std::vector<std::string>& arguments,
                                                        const model::Environment& environment);

}  // namespace safelaunch::launcher
