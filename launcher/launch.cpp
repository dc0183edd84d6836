#include "commands.hpp"
#include "safelaunch/util/error.hpp"

namespace safelaunch::launcher {

int launch_command(const Arguments& /*arguments*/) { throw util::UsageError("launching is not built yet"); }

}  // namespace safelaunch::launcher
