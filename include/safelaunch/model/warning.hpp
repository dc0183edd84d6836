#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace safelaunch::model {

/// Something that the user should know of, and that did not end the job.
struct Warning {
  /// Such as "swallowed-error".
  std::string kind;
  std::optional<int> rank;
  std::optional<int64_t> step;
  /// One full sentence.
  std::string summary;
};

}  // namespace safelaunch::model
