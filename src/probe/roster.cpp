#include "safelaunch/probe/roster.hpp"

#include <algorithm>
#include <tuple>

namespace safelaunch::probe {
namespace {

bool has_stepped(const Peer& peer) { return peer.shared && peer.shared->has_stepped(); }

bool is_launcher_command(const std::vector<std::string>& command) {
  // Past the interpreter and its options.
  auto word = std::find_if(command.begin() + (command.empty() ? 0 : 1), command.end(),
                           [](const std::string& text) { return !text.starts_with('-'); });
  if (word == command.end()) return false;
  const std::string name = word->substr(word->rfind('/') + 1);
  return name == "torchrun" || name == "torch.distributed.run" || name == "torch.distributed.launch" ||
         name == "deepspeed" || name == "accelerate.commands.launch" ||
         (name == "accelerate" && word + 1 != command.end() && word[1] == "launch");
}

std::optional<int> own_rank(const Peers& peers, const Peer& peer) {
  const auto* parent = python_parent(peers, peer);
  // A rank's helper may form a group of one for itself.
  const bool helper_group = peer.world_size == 1 && parent != nullptr && parent->record.entered_rendezvous;
  if (peer.group_rank && !helper_group) return peer.group_rank;
  // A rank's children inherit its number, and are no ranks.
  const bool below_a_rank =
      parent != nullptr && (parent->spawn_index || parent->record.entered_rendezvous ||
                            (parent->inherited_rank && parent->inherited_rank == peer.inherited_rank));
  if (peer.spawn_index && !below_a_rank) return peer.spawn_index;
  if (peer.forked || is_launcher_command(peer.command)) return std::nullopt;
  if (parent == nullptr) return peer.inherited_rank;
  // Lightning's rank 0 starts the others, each with a LOCAL_RANK of its own.
  const bool same_as_parent =
      peer.inherited_rank == parent->inherited_rank && !is_launcher_command(parent->command);
  return same_as_parent || peer.inherited_rank == parent->group_rank || parent->spawn_index
             ? std::nullopt
             : peer.inherited_rank;
}

}  // namespace

const Peer* python_parent(const Peers& peers, const Peer& peer) {
  // One that came later is a shell that has since become a Python.
  const auto earlier =
      std::find_if(peers.rbegin(), peers.rend(), [&](const Peer& other) { return &other == &peer; });
  for (const int ancestor : peer.ancestors) {
    const auto found =
        std::find_if(earlier, peers.rend(), [&](const Peer& other) { return other.pid == ancestor; });
    if (found != peers.rend()) return &*found;
  }
  return nullptr;
}

bool takes_part(const Peer& peer) {
  return peer.record.entered_rendezvous || peer.spawn_index || has_stepped(peer) ||
         is_launcher_command(peer.command);
}

const Peer* speaker_for(const Peers& peers, size_t slot) {
  const Peer* best = nullptr;
  const auto merit = [&](const Peer& peer) {
    const bool topmost = python_parent(peers, peer) == nullptr;
    const bool joins = peer.record.entered_rendezvous.has_value();
    const bool failed =
        peer.record.crash || std::any_of(peer.record.exceptions.begin(), peer.record.exceptions.end(),
                                         [](const auto& raised) { return raised.fatal; });
    return std::tuple(joins, has_stepped(peer), topmost, joins && failed, peer.can_answer || failed);
  };
  for (const auto& peer : peers) {
    if (peer.slot == slot && (best == nullptr || merit(peer) >= merit(*best))) best = &peer;
  }
  return best;
}

std::map<int, const Peer*> ranks_of_wrapped(const Peers& peers) {
  std::map<int, const Peer*> ranks;
  for (const auto& peer : peers) {
    const auto rank = own_rank(peers, peer);
    if (!rank) continue;
    // A later one replaces one that has ended, as after a restart by the launcher inside.
    auto& holder = ranks[*rank];
    if (holder == nullptr || peer.record.entered_rendezvous || !holder->record.entered_rendezvous ||
        (holder->ended && !peer.forked && peer.can_answer)) {
      holder = &peer;
    }
  }
  return ranks;
}

bool launches_ranks(const Peers& peers, size_t slot) {
  int joined_at_once = 0;
  for (const auto& peer : peers) {
    if (peer.slot != slot) continue;
    const bool joins = peer.record.entered_rendezvous && peer.world_size != 1;
    if (is_launcher_command(peer.command) || (joins && peer.spawn_index)) return true;
    if (joins && !peer.ended) ++joined_at_once;
  }
  return joined_at_once > 1;
}

}  // namespace safelaunch::probe
