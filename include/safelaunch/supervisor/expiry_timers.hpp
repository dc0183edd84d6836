#pragma once

#include "safelaunch/supervisor/witness.hpp"

namespace safelaunch::supervisor {

/// Serves torch's FileTimerClient under TORCHELASTIC_ENABLE_FILE_TIMER=1: a worker that does not release a
/// timer in time gets the signal that it asked for.
std::unique_ptr<Witness> make_expiry_timer_witness(AttemptContext& attempt);

}  // namespace safelaunch::supervisor
