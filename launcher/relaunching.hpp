#pragma once

#include <optional>

#include "commands.hpp"
#include "safelaunch/plan/options.hpp"
#include "safelaunch/policy/policy.hpp"

namespace safelaunch::launcher {

/// Loads --policy and settles it against the other options, in both directions. Throws util::UsageError.
std::optional<policy::Policy> policy_for_launch(plan::Options& options,
                                                const model::Environment& environment);

/// Our name as it was typed, and the arguments in front of the command.
Arguments launcher_words(const Arguments& arguments, const Arguments& command);

}  // namespace safelaunch::launcher
