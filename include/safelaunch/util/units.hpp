#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace safelaunch::util {

using Seconds = std::chrono::duration<double>;

/// Reads "90", "0.5", "250ms", "6s", "10m" or "2h", from zero up to a year.
std::optional<Seconds> parse_duration(std::string_view text);

/// "0.4 s", "41 s", "12 min", "3 h 5 min".
std::string format_duration(Seconds duration);

/// "9,120".
std::string format_count(int64_t count);

/// "512 B", "1.5 MiB", "371 GiB".
std::string format_bytes(uint64_t bytes);

}  // namespace safelaunch::util
