#pragma once

#include <optional>

#include "safelaunch/model/exit.hpp"
#include "safelaunch/util/file.hpp"

// How a process ended that is not our child. Linux tells that from 6.15 on.

namespace safelaunch::process {

/// A handle on the process at the other end of a Unix socket. Empty where the kernel has none to give.
util::Fd handle_of_peer(int socket);

/// Nothing until its parent has collected it, and nothing on an older kernel.
std::optional<model::Exit> exit_of(const util::Fd& handle);

}  // namespace safelaunch::process
