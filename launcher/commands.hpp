#pragma once

#include <string>
#include <vector>

// Each command takes the arguments after its name and returns the exit status. A util::UsageError that
// it throws is printed as one line, with status 2.
namespace safelaunch::launcher {

using Arguments = std::vector<std::string>;

int launch_command(const Arguments& arguments);
int diagnose_command(const Arguments& arguments);
int status_command(const Arguments& arguments);
int doctor_command(const Arguments& arguments);
int policy_command(const Arguments& arguments);

}  // namespace safelaunch::launcher
