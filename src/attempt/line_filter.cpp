#include "safelaunch/attempt/line_filter.hpp"

#include <algorithm>
#include <utility>

namespace safelaunch::attempt {

std::string LineFilter::feed(std::string_view bytes) {
  std::string matches;
  while (!bytes.empty()) {
    if (std::exchange(after_return_, false) && bytes.front() == '\n') bytes.remove_prefix(1);
    const size_t end = bytes.find_first_of("\r\n");
    line_ += bytes.substr(0, std::min(end, longest_line - line_.size()));
    if (end == std::string_view::npos) break;
    matches += take_line();
    after_return_ = bytes[end] == '\r';
    bytes.remove_prefix(end + 1);
  }
  return matches;
}

std::string LineFilter::finish() { return line_.empty() ? "" : take_line(); }

std::string LineFilter::take_line() {
  const std::string line = std::exchange(line_, {});
  const bool matches = std::any_of(needles_.begin(), needles_.end(), [&](const std::string& needle) {
    return line.find(needle) != std::string::npos;
  });
  return matches ? prefix_ + line + "\n" : "";
}

}  // namespace safelaunch::attempt
