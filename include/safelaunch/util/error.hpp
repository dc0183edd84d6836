#pragma once

#include <stdexcept>

namespace safelaunch::util {

/// What the user gave is wrong. The message is one line that names the cause.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace safelaunch::util
