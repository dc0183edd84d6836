#pragma once

#include "safelaunch/cluster/board.hpp"
#include "safelaunch/coordination/store.hpp"
#include "safelaunch/report/member.hpp"

// Each thing that launchers tell each other, as an entry of the store: compressed JSON under a key that says
// what it is. None holds a command or an environment to run.
namespace safelaunch::coordination {

/// Unpacked.
inline constexpr size_t largest_message = size_t{128} << 20;

struct Message {
  Entry entry;
  Store::Keep keep = Store::Keep::first;
};

// Each throws std::length_error for a message that is too large.
Message message_of(const cluster::Run& run);
Message message_of(const cluster::Id& from, const cluster::Member& member);
Message message_of(int round, const cluster::Roster& roster);
Message message_of(int round, const cluster::Start& start);
Message message_of(int round, const cluster::Stop& stop);
Message message_of(int round, const cluster::Counts& stuck_at);
Message message_of(int round, const cluster::Look& look);
Message message_of(int round, const cluster::Notice& notice);
Message message_of(int round, const cluster::Verdict& verdict);
Message message_of(int round, const cluster::Id& from, const cluster::Quiet& quiet);
Message message_of(int round, const cluster::Id& from, const cluster::Sighting& sighting);
Message message_of(int round, const cluster::Id& from, const cluster::Testimony& testimony);
Message timeout_message(int round, const std::string& mark);
Message refusal_message(const cluster::Id& of, const cluster::Refusal& refusal);
Message farewell_message(const cluster::Id& from, std::vector<report::Member> share);
Message end_message(const std::string& bundle);
/// For a launcher that still renews its place and has stopped doing its part.
Message silence_message(const cluster::Id& of);

/// Those of a farewell that lie in a node's own folder. Throws WireError.
std::vector<report::Member> members_of(const std::string& farewell);
/// The same from the value of its entry.
std::vector<report::Member> members_of_packed(const std::string& value);

/// What the leader needs no more once the round has its verdict.
std::string leader_prefix_of(int round);

/// Notes an entry that was heard at that time. One of a kind that we do not know is ignored. Throws
/// std::exception for one that is malformed, and leaves the board as it was.
void post(cluster::Board& board, const Entry& entry, util::Seconds at);

}  // namespace safelaunch::coordination
