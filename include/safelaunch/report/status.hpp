#pragma once

#include <string>
#include <string_view>

#include "safelaunch/model/status.hpp"

namespace safelaunch::report {

std::string status_json(const model::JobStatus& status, bool with_stacks);

/// These two throw where the text is not what they read.
model::JobStatus read_status_json(std::string_view text);
model::JobStatus status_from_report(std::string_view report_json);

/// A table, and each distinct stack once.
std::string render_status(const model::JobStatus& status, bool with_stacks);

}  // namespace safelaunch::report
