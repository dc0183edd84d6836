#include "safelaunch/util/units.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "safelaunch/util/text.hpp"

namespace safelaunch::util {

std::optional<Seconds> parse_duration(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, double>, 5> units = {
      {{"ms", 0.001}, {"s", 1}, {"m", 60}, {"h", 3600}, {"", 1}}};
  constexpr double year = 365.0 * 24 * 3600;
  for (const auto& [suffix, scale] : units) {
    if (!text.ends_with(suffix)) continue;
    const auto number = parse_number<double>(text.substr(0, text.size() - suffix.size()));
    if (number && *number >= 0 && *number * scale <= year) return Seconds(*number * scale);
  }
  return std::nullopt;
}

std::string format_duration(Seconds duration) {
  const double seconds = duration.count();
  if (seconds < 9.95) return fmt::format("{:g} s", std::round(seconds * 10) / 10);
  if (seconds < 119.5) return fmt::format("{:.0f} s", seconds);
  const auto minutes = std::llround(seconds / 60);
  if (minutes < 120) return fmt::format("{} min", minutes);
  return fmt::format("{} h {} min", minutes / 60, minutes % 60);
}

std::string format_count(int64_t count) {
  std::string text = std::to_string(count);
  for (auto at = std::ssize(text) - 3; at > (count < 0 ? 1 : 0); at -= 3) text.insert(at, ",");
  return text;
}

std::string format_bytes(uint64_t bytes) {
  constexpr std::array units = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return fmt::format("{:g} {}", value < 10 ? std::round(value * 10) / 10 : std::round(value), units.at(unit));
}

}  // namespace safelaunch::util
