#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "safelaunch/model/diagnosis.hpp"

namespace safelaunch::attempt {

/// Remembers how a stream ended, in bounded memory.
class OutputTail {
 public:
  static constexpr size_t kept_bytes = 8192;
  static constexpr size_t kept_lines = 20;

  void feed(std::string_view bytes);

  /// The last lines that are not blank, each as a terminal would have left it, with its number.
  [[nodiscard]] std::vector<model::Quote> last_lines(const std::string& source) const;

 private:
  std::string text_;
  uint64_t newlines_ = 0;
};

}  // namespace safelaunch::attempt
