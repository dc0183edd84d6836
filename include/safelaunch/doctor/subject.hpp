#pragma once

#include <filesystem>
#include <string>

#include "safelaunch/model/workload.hpp"
#include "safelaunch/util/units.hpp"

namespace safelaunch::doctor {

/// The job, real or future, on whose behalf the machine is examined.
struct Subject {
  /// What its workers get.
  model::Environment environment;
  /// Its interpreter. Empty where that is not known.
  std::string python;
  /// The self-test program. It need not exist.
  std::filesystem::path self_test;
  /// How many ranks run on this node; one for each GPU if that is not known.
  std::optional<size_t> ranks;
  /// Holds proc/, sys/, dev/ and etc/.
  std::filesystem::path root = "/";
  /// For each step that starts a program: an import of torch, or one run of a self-test.
  util::Seconds timeout{60};
};

}  // namespace safelaunch::doctor
