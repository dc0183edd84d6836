#include "safelaunch/watchdog/waits.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "safelaunch/watchdog/frames.hpp"

namespace safelaunch::watchdog {
namespace {

constexpr auto default_group = "0";

const model::GroupCount* find_group(const model::Position& position, const std::string& name) {
  const auto found = std::find_if(position.groups.begin(), position.groups.end(),
                                  [&](const auto& group) { return group.name == name; });
  return found == position.groups.end() ? nullptr : &*found;
}

/// The torch.distributed function that the script called and has not come back from.
std::string distributed_call(const model::Stack& stack) {
  std::string outermost;
  for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) {
    if (is_torch_file(*frame, "distributed/distributed_c10d.py")) {
      outermost = frame->function;
    } else if (!is_torch_file(*frame, "distributed/c10d_logger.py") &&
               !is_torch_file(*frame, "distributed/rendezvous.py")) {
      break;
    }
  }
  // These pack objects, which is work and no wait.
  const bool packs = !stack.empty() && (stack.back().function == "_object_to_tensor" ||
                                        stack.back().function == "_tensor_to_object");
  return packs ? "" : outermost;
}

bool is_point_to_point(std::string_view operation) {
  return operation.starts_with("send") || operation.starts_with("recv") || operation.starts_with("isend") ||
         operation.starts_with("irecv") || operation == "batch_isend_irecv";
}

/// The flight recorder calls them "send 0->1" and "recv 1<-0", by rank in the group.
std::optional<int> recorded_peer(const std::string& operation, const model::GroupCount* group) {
  const size_t arrow = std::min(operation.find("->"), operation.find("<-"));
  if (arrow == std::string::npos || group == nullptr) return std::nullopt;
  const auto index = std::strtoul(operation.c_str() + arrow + 2, nullptr, 10);
  return index < group->members.size() ? std::optional(group->members[index]) : std::nullopt;
}

/// Where torch waits for collectives that it started itself: DDP's and FSDP's backward pass, and DDP's
/// set-up.
bool may_wait_inside_torch(const model::Stack& stack) {
  if (stack.empty()) return false;
  const auto& frame = stack.back();
  return is_torch_file(frame, "autograd/graph.py") || is_torch_file(frame, "autograd/__init__.py") ||
         is_torch_file(frame, "nn/parallel/distributed.py") || is_torch_file(frame, "distributed/utils.py") ||
         is_torch_file(frame, "cuda/__init__.py") || is_torch_file(frame, "cuda/streams.py");
}

bool is_member(const model::GroupCount* group, int rank) {
  return group == nullptr ||
         std::find(group->members.begin(), group->members.end(), rank) != group->members.end();
}

/// The ranks that must do their part for this wait to end.
std::vector<const Participant*> counterparts(const Participant& waiter, const Wait& wait,
                                             const std::vector<Participant>& all) {
  const auto* group = find_group(waiter.position, wait.group);
  std::vector<const Participant*> others;
  for (const auto& other : all) {
    if (other.rank != waiter.rank && (wait.peer ? other.rank == *wait.peer : is_member(group, other.rank)))
      others.push_back(&other);
  }
  return others;
}

/// A group in which the rank has entered more collectives than a member that is accounted for.
const model::GroupCount* group_ahead_in(const Participant& rank, const std::vector<Participant>& all) {
  for (const auto& group : rank.position.groups) {
    for (const auto& other : all) {
      if (other.rank == rank.rank || !is_member(&group, other.rank) || !group.entered) continue;
      const auto* theirs = find_group(other.position, group.name);
      if (!other.position.answered ||
          (theirs != nullptr && theirs->entered && theirs->entered < group.entered))
        return &group;
    }
  }
  return nullptr;
}

/// False where the two are known to differ.
bool may_be_same(const Wait& one, const Wait& other) {
  const auto differ = [](const std::string& a, const std::string& b) {
    return !a.empty() && !b.empty() && a != b;
  };
  if (one.point_to_point || other.point_to_point) {
    return one.point_to_point && other.point_to_point &&
           (one.operation.substr(0, 4) != other.operation.substr(0, 4) ||
            (!one.operation.starts_with("send") && !one.operation.starts_with("recv")));
  }
  // Only in these must every rank bring the same tensors.
  const bool uniform = one.operation == "all_reduce" || one.operation == "broadcast";
  return !differ(one.operation, other.operation) && !differ(one.group, other.group) &&
         !(one.sequence && other.sequence && one.sequence != other.sequence) &&
         !(uniform && differ(one.shape, other.shape));
}

bool is_held_up(const model::Position& position) {
  return position.state == 'T' || position.state == 't' || position.state == 'D';
}

/// Keeps the ranks that fit, unless none does.
template <typename Predicate>
void prefer(std::vector<const Participant*>& ranks, const Predicate& fits) {
  if (std::any_of(ranks.begin(), ranks.end(), fits))
    std::erase_if(ranks, [&](const auto* rank) { return !fits(rank); });
}

std::vector<int> find_absent(const std::vector<Participant>& all, const std::map<int, Wait>& waits) {
  std::map<int, const Participant*> awaited;
  std::set<int> known_missing;
  for (const auto& waiter : all) {
    const auto wait = waits.find(waiter.rank);
    if (wait == waits.end()) continue;
    const auto* own = find_group(waiter.position, wait->second.group);
    for (const auto* other : counterparts(waiter, wait->second, all)) {
      if (waits.contains(other->rank)) continue;
      awaited[other->rank] = other;
      // One that has entered the operation and gone on, as the root of a broadcast may, is not missing from
      // it.
      const auto* theirs = find_group(other->position, wait->second.group);
      const bool counted = own != nullptr && theirs != nullptr && own->entered && theirs->entered &&
                           !wait->second.point_to_point;
      if (!counted || theirs->entered < own->entered) known_missing.insert(other->rank);
    }
  }
  std::vector<const Participant*> absent;
  absent.reserve(awaited.size());
  for (const auto& entry : awaited) absent.push_back(entry.second);
  prefer(absent, [&](const Participant* rank) { return known_missing.contains(rank->rank); });
  std::vector<int> ranks;
  ranks.reserve(absent.size());
  for (const auto* rank : absent) ranks.push_back(rank->rank);
  return ranks;
}

/// The ranks whose every counterpart waits in the same operation.
std::vector<int> find_fully_entered(const std::vector<Participant>& all, const std::map<int, Wait>& waits) {
  std::vector<int> ranks;
  for (const auto& waiter : all) {
    const auto wait = waits.find(waiter.rank);
    if (wait == waits.end()) continue;
    const auto others = counterparts(waiter, wait->second, all);
    const bool complete = std::all_of(others.begin(), others.end(), [&](const Participant* other) {
      const auto theirs = waits.find(other->rank);
      return theirs != waits.end() && may_be_same(wait->second, theirs->second) &&
             theirs->second.peer.value_or(waiter.rank) == waiter.rank;
    });
    if (complete) ranks.push_back(waiter.rank);
  }
  return ranks;
}

/// All but the ranks of the commonest operation. None where two are as common.
std::vector<int> find_odd_ones(const std::map<int, Wait>& waits) {
  std::vector<std::vector<int>> camps;
  for (const auto& entry : waits) {
    const auto camp = std::find_if(camps.begin(), camps.end(), [&](const auto& ranks) {
      return !entry.second.point_to_point && may_be_same(waits.at(ranks.front()), entry.second);
    });
    (camp == camps.end() ? camps.emplace_back() : *camp).push_back(entry.first);
  }
  std::stable_sort(camps.begin(), camps.end(),
                   [](const auto& a, const auto& b) { return a.size() > b.size(); });
  std::vector<int> odd;
  if (camps.size() < 2 || camps[0].size() == camps[1].size()) return odd;
  for (size_t i = 1; i < camps.size(); ++i) odd.insert(odd.end(), camps[i].begin(), camps[i].end());
  std::sort(odd.begin(), odd.end());
  return odd;
}

}  // namespace

std::string Wait::name() const {
  std::string text = operation.empty() ? "a collective" : operation;
  if (point_to_point) {
    return peer ? fmt::format("{} {} rank {}", text,
                              operation.find("send") != std::string::npos ? "to" : "from", *peer)
                : text;
  }
  if (sequence) text = fmt::format("{} #{}", operation.empty() ? "collective" : operation, *sequence);
  return group.empty() || group == default_group ? text
                                                 : fmt::format("{} of group {}", text, group.substr(0, 12));
}

std::optional<Wait> wait_of(const model::Position& position) {
  const std::string call = distributed_call(position.stack);
  if (!position.pending.empty() && !(is_point_to_point(call) && position.call_peer)) {
    const auto& oldest = position.pending.front();
    if (!oldest.point_to_point) return Wait{oldest.operation, oldest.group, oldest.sequence, oldest.shape};
    return Wait{.operation = oldest.operation.substr(0, oldest.operation.find(' ')),
                .group = oldest.group,
                .point_to_point = true,
                .peer = recorded_peer(oldest.operation, find_group(position, oldest.group))};
  }
  if (call.empty()) return position.device_pending.value_or(false) ? std::optional(Wait{}) : std::nullopt;

  Wait wait{.operation = call,
            .group = position.call_group,
            .point_to_point = is_point_to_point(call),
            .peer = position.call_peer};
  const auto* group = find_group(position, wait.group);
  const bool is_collective = !wait.point_to_point && call.find("group") == std::string::npos;
  if (group != nullptr && is_collective && group->entered > 0) wait.sequence = group->entered;
  return wait;
}

std::map<int, Wait> waits_of(const std::vector<Participant>& participants) {
  // Sends and receives are counted too, so the stages of a pipeline differ by right.
  const bool counts_are_skewed = std::any_of(participants.begin(), participants.end(), [](const auto& rank) {
    return wait_of(rank.position).value_or(Wait{}).point_to_point;
  });
  std::map<int, Wait> waits;
  for (const auto& rank : participants) {
    const auto& position = rank.position;
    // A stopped rank is the one that holds things up, wherever it was caught.
    if (rank.left || position.state == 'T' || position.state == 't') continue;
    auto wait = wait_of(position);
    const bool unrecorded =
        !position.device_pending && (position.uses_nccl || may_wait_inside_torch(position.stack));
    const bool may_wait = wait || rank.timed_out || (unrecorded && !counts_are_skewed);
    if (may_wait && (!wait || (wait->operation.empty() && wait->group.empty()))) {
      // With no flight recorder, only the counts show a collective that was started from C++.
      const auto* group = group_ahead_in(rank, participants);
      if (group != nullptr) wait = Wait{.group = group->name, .sequence = group->entered};
      if (!wait && rank.timed_out) wait = Wait{};
    }
    if (wait) waits[rank.rank] = *wait;
  }
  return waits;
}

Standoff analyse(const std::vector<Participant>& participants) {
  using Kind = Standoff::Kind;
  Standoff standoff{.waits = waits_of(participants)};
  if (standoff.waits.empty()) {
    for (const auto& rank : participants) {
      if (is_held_up(rank.position) || participants.size() == 1) standoff.culprits.push_back(rank.rank);
    }
    if (standoff.culprits.size() == participants.size() && participants.size() > 1) standoff.culprits.clear();
    return standoff;
  }
  if (standoff.culprits = find_absent(participants, standoff.waits); !standoff.culprits.empty()) {
    standoff.kind = Kind::absent;
  } else if (standoff.stuck = find_fully_entered(participants, standoff.waits); !standoff.stuck.empty()) {
    standoff.kind = Kind::transport;
  } else {
    standoff.kind = Kind::mismatch;
    standoff.culprits = find_odd_ones(standoff.waits);
  }
  return standoff;
}

}  // namespace safelaunch::watchdog
