#pragma once

#include <string>

namespace safelaunch::launcher {

std::string help_text(bool with_torchrun_options);

/// Throws util::UsageError for a shell that is not bash, zsh or tcsh.
std::string completion_script(const std::string& shell);

}  // namespace safelaunch::launcher
