#pragma once

#include <string>
#include <string_view>

namespace safelaunch::model {

/// One finding of `safelaunch doctor`.
struct Check {
  /// `skip` is for a check that could not run, or had nothing to examine.
  enum class Status { ok, skip, warn, fail };

  std::string id;
  Status status = Status::skip;
  std::string detail;
  std::string advice;

  [[nodiscard]] bool is_problem() const { return status >= Status::warn; }
  bool operator==(const Check&) const = default;
};

constexpr std::string_view name_of(Check::Status status) {
  switch (status) {
    case Check::Status::ok:
      return "ok";
    case Check::Status::skip:
      return "skip";
    case Check::Status::warn:
      return "warn";
    case Check::Status::fail:
      break;
  }
  return "fail";
}

}  // namespace safelaunch::model
