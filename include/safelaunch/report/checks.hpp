#pragma once

#include <vector>

#include "safelaunch/model/check.hpp"

namespace safelaunch::report {

/// A table with the problems last, each with its advice below it, wrapped to `width` columns.
std::string format_checks(const std::vector<model::Check>& checks, size_t width, bool colour);

/// "2 failed, 1 warning, 12 ok, 9 skipped".
std::string count_checks(const std::vector<model::Check>& checks);

}  // namespace safelaunch::report
