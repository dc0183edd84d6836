#pragma once

namespace safelaunch::process {

/// Leaves a small process behind that copies `from` to `to` until `from` ends, whether or not we still run.
/// Without a reader, a process that we leave running would die of SIGPIPE at its next line of output.
void leave_relay(int from, int to);

}  // namespace safelaunch::process
