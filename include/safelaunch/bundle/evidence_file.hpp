#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "safelaunch/model/evidence.hpp"

namespace safelaunch::bundle {

/// Where a run directory keeps the evidence of a failed attempt.
std::string evidence_file_name(int attempt);

/// Of the environment it keeps only the variables of CUDA, NCCL and torch, since others may hold secrets.
std::string evidence_json(const model::Evidence& evidence);

/// Unknown fields are ignored. Throws std::runtime_error with the reason.
model::Evidence parse_evidence(std::string_view json);

struct SavedRun {
  /// As report.json gives it.
  std::string outcome;
  /// Of the last attempt that failed. Absent if none did, or if the launcher did not live to write it.
  std::optional<model::Evidence> evidence;
};

/// Nothing if `folder` is no run directory. Throws std::runtime_error if its evidence cannot be read.
std::optional<SavedRun> read_run_directory(const std::filesystem::path& folder);

}  // namespace safelaunch::bundle
