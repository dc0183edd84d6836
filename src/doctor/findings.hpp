#pragma once

#include <algorithm>
#include <vector>

#include "safelaunch/model/check.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::doctor {

using model::Check;
using Status = model::Check::Status;

/// Gathers the problems that one check finds.
class Findings {
 public:
  explicit Findings(std::string id) : id_(std::move(id)) {}

  void add(Status status, std::string detail, std::string advice) {
    status_ = std::max(status_, status);
    details_.push_back(std::move(detail));
    if (!advice.empty() && std::ranges::count(advice_, advice) == 0) advice_.push_back(std::move(advice));
  }

  /// The problems, or else this.
  [[nodiscard]] Check otherwise(Status status, const std::string& detail) const {
    if (details_.empty()) return {id_, status, detail};
    return {id_, status_, util::join(details_, "; "), util::join(advice_, " ")};
  }

 private:
  std::string id_;
  Status status_ = Status::ok;
  std::vector<std::string> details_;
  std::vector<std::string> advice_;
};

}  // namespace safelaunch::doctor
