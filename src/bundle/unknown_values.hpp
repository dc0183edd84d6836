#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace safelaunch::bundle {

/// What to look for in logs, of the value of a variable that we do not know: the whole value if it may be a
/// key, a password or a private URL, and each long part of it that looks random. Words, numbers and paths
/// give nothing, since they would vanish from ordinary text too.
std::vector<std::string> random_looking_parts(std::string_view name, std::string_view value);

}  // namespace safelaunch::bundle
