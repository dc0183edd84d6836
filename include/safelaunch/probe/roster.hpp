#pragma once

#include <list>
#include <map>
#include <vector>

#include "safelaunch/probe/peer.hpp"

// Which of a job's Python processes are its ranks.
namespace safelaunch::probe {

/// In the order in which they connected.
using Peers = std::list<Peer>;

/// The nearest Python process above it, or null.
const Peer* python_parent(const Peers& peers, const Peer& peer);

/// Whether it was seen to take part in training, or is a launcher of ranks.
bool takes_part(const Peer& peer);

/// The process that speaks for one that we started, which may be a shell around it. Null where there is none.
const Peer* speaker_for(const Peers& peers, size_t slot);

/// The ranks that a wrapped command has started, by their own numbers.
std::map<int, const Peer*> ranks_of_wrapped(const Peers& peers);

/// Whether the process of this slot is, or runs, a launcher of ranks.
bool launches_ranks(const Peers& peers, size_t slot);

}  // namespace safelaunch::probe
