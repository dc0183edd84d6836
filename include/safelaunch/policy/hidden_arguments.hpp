#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

// The probe's notes go to other nodes, and from there into the ledger, so a secret among a script's arguments
// travels as a stand-in. On a relaunch each rank's probe puts its own word back.
namespace safelaunch::policy {

/// Redacts the arguments of a process that ran in `directory`, and keeps their number.
using RedactArguments = std::function<void(std::vector<std::string>& words, const std::string& directory)>;

/// Drops any note that it cannot read.
std::vector<std::string> with_stand_ins(const std::vector<std::string>& notes, const RedactArguments& redact);

/// Whether `noted` is that word, or a stand-in that fits it.
bool stands_for(std::string_view noted, std::string_view word);

}  // namespace safelaunch::policy
