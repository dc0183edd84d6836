#pragma once

#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "safelaunch/util/text.hpp"

namespace safelaunch::host {

/// The words after `name` on the line that starts with it, in a table such as /proc/meminfo.
inline std::vector<std::string> fields_after(std::string_view table, std::string_view name) {
  std::vector<std::string> words;
  for (const auto& line : util::split(table, '\n')) {
    if (!line.starts_with(name) || line.find_first_of(" \t", name.size()) != name.size()) continue;
    std::istringstream rest(line.substr(name.size()));
    for (std::string word; rest >> word;) words.push_back(word);
    break;
  }
  return words;
}

inline std::optional<uint64_t> number_after(std::string_view table, std::string_view name,
                                            size_t column = 0) {
  const auto words = fields_after(table, name);
  return column < words.size() ? util::parse_number<uint64_t>(words[column]) : std::nullopt;
}

}  // namespace safelaunch::host
