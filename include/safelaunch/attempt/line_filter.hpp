#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace safelaunch::attempt {

/// Picks the lines of one stream that hold any of some substrings, and gives them a prefix.
class LineFilter {
 public:
  /// A longer line is judged, and copied, by this much of its start.
  static constexpr size_t longest_line = size_t{1} << 20U;

  LineFilter(std::vector<std::string> needles, std::string prefix)
      : needles_(std::move(needles)), prefix_(std::move(prefix)) {}

  /// The lines that these bytes complete and that match.
  std::string feed(std::string_view bytes);
  /// The unfinished last line, if it matches.
  std::string finish();

 private:
  std::string take_line();

  std::vector<std::string> needles_;
  std::string prefix_;
  std::string line_;
  bool after_return_ = false;
};

}  // namespace safelaunch::attempt
