#pragma once

#include <map>
#include <string>
#include <string_view>

namespace safelaunch::plan {

enum class DoubleDollar { collapses, stays };

/// Python's Template.safe_substitute: fills $name and ${name}, and leaves unknown names alone.
std::string fill_template(std::string_view text,
                          const std::map<std::string, std::string, std::less<>>& values,
                          DoubleDollar double_dollar = DoubleDollar::collapses);

}  // namespace safelaunch::plan
