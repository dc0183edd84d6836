#pragma once

#include "safelaunch/supervisor/witness.hpp"

namespace safelaunch::supervisor {

/// Warns of a job that makes no progress, stops it where that was asked for, notes where the ranks are when a
/// collective times out, and answers `safelaunch status`.
std::unique_ptr<Witness> make_hang_witness(AttemptContext& attempt);

}  // namespace safelaunch::supervisor
