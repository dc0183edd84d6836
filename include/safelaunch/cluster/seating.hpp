#pragma once

#include <variant>

#include "safelaunch/cluster/board.hpp"

// Which nodes run a round, and in which order.
namespace safelaunch::cluster {

struct Wait {
  /// Who is missing, where too few are here.
  std::string missing;
};
struct Interrupted {
  int signal = 0;
};
using Seating = std::variant<Wait, Roster, model::LaunchFailure, Interrupted>;

/// For a round with no roster yet. The leader has been at it `since`.
Seating seat_nodes(const Board& board, const Rules& rules, int round, Seconds since, Seconds now);

/// The launchers that could have a seat, in their order: those that had one go first where there are too
/// many.
std::vector<Id> candidates(const Board& board, const Rules& rules, int round);

/// The scheduler's name for the first node that has not come to the first round; empty if there is none.
std::string first_absent(const Board& board, const Rules& rules);

/// Launchers whose --node-rank is another's.
std::map<Id, Refusal> misfits(const Board& board, const Rules& rules, int round, Seconds now);

/// The signal that ends the whole job: one that reached a node that the job cannot do without.
std::optional<int> fatal_signal(const Board& board, const Rules& rules, const Roster& roster);

/// Whether a running round should end so that nodes that have come since can take part.
bool should_reform(const Board& board, const Rules& rules, int round, Seconds now);

}  // namespace safelaunch::cluster
