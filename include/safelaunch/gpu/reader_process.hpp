#pragma once

#include <string_view>

namespace safelaunch::gpu {

/// A call into a sick driver can block so that not even SIGKILL ends its process. So NVML is only ever
/// loaded in a second copy of this program, whose main() sees this first argument and calls serve_readings().
inline constexpr std::string_view reader_argument = "--internal-gpu-reader";

[[noreturn]] void serve_readings();

}  // namespace safelaunch::gpu
