#include "safelaunch/watchdog/waits.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "circles.hpp"
#include "safelaunch/watchdog/frames.hpp"

namespace safelaunch::watchdog {
namespace {

constexpr auto default_group = "0";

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

/// A group in which the rank has entered more collectives than a member that is accounted for.
const model::GroupCount* group_ahead_in(const Participant& rank, const Circles& circles,
                                        const std::map<std::string, int64_t>& elsewhere) {
  for (const auto& group : rank.position.groups) {
    if (!group.entered) continue;
    const auto& circle = circles.of(&group);
    const auto remote = elsewhere.find(group.name);
    if (circle.unanswered > (rank.position.answered ? 0 : 1) ||
        circle.fewest_entered.value_or(*group.entered) < *group.entered ||
        (remote != elsewhere.end() && remote->second < *group.entered)) {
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

std::vector<int> find_absent(const Circles& circles, const std::map<int, Wait>& waits) {
  // For each set of ranks that is waited for: the most collectives that a waiter has entered, if all have a
  // count.
  std::map<std::tuple<const Circle*, const Participant*, std::string>, std::optional<int64_t>> calls;
  for (const auto& [rank, wait] : waits) {
    const auto* own = find_group(circles.find(rank)->position, wait.group);
    const auto entered = own != nullptr && !wait.point_to_point ? own->entered : std::nullopt;
    const auto* peer = wait.peer ? circles.find(*wait.peer) : nullptr;
    if (wait.peer && peer == nullptr) continue;
    auto& most = calls.try_emplace({peer != nullptr ? nullptr : &circles.of(own), peer, wait.group}, entered)
                     .first->second;
    most = most && entered ? std::max(most, entered) : std::nullopt;
  }
  std::set<int> awaited;
  std::set<int> known_missing;
  for (const auto& [call, most] : calls) {
    const auto& [circle, peer, group] = call;
    for (const auto* other : circle != nullptr ? circle->members : std::vector{peer}) {
      if (waits.contains(other->rank)) continue;
      awaited.insert(other->rank);
      // One that has entered the operation and gone on, as the root of a broadcast may, is not missing from
      // it.
      const auto* theirs = find_group(other->position, group);
      if (!most || theirs == nullptr || !theirs->entered || theirs->entered < most)
        known_missing.insert(other->rank);
    }
  }
  const auto& absent = known_missing.empty() ? awaited : known_missing;
  return {absent.begin(), absent.end()};
}

/// The different things that a circle's members do, each with how many do it. Null is no wait.
using Doings = std::vector<std::pair<const Wait*, int>>;

Doings doings_of(const Circle& circle, const std::map<int, Wait>& waits) {
  std::map<std::optional<Wait>, std::pair<const Wait*, int>> counts;
  for (const auto* member : circle.members) {
    const auto wait = waits.find(member->rank);
    auto& entry = counts[wait == waits.end() ? std::nullopt : std::optional(wait->second)];
    entry = {wait == waits.end() ? nullptr : &wait->second, entry.second + 1};
  }
  Doings doings;
  for (const auto& entry : counts) doings.push_back(entry.second);
  return doings;
}

/// The ranks whose every counterpart waits in the same operation.
std::vector<int> find_fully_entered(const Circles& circles, const std::map<int, Wait>& waits) {
  std::vector<int> ranks;
  std::map<const Circle*, Doings> known;
  for (const auto& entry : waits) {
    const int rank = entry.first;
    const Wait& wait = entry.second;
    const auto matches = [&](const Wait* theirs) {
      return theirs != nullptr && may_be_same(wait, *theirs) && theirs->peer.value_or(rank) == rank;
    };
    if (wait.peer) {
      const auto theirs = waits.find(*wait.peer);
      if (circles.find(*wait.peer) == nullptr || (theirs != waits.end() && matches(&theirs->second)))
        ranks.push_back(rank);
      continue;
    }
    const auto& circle = circles.of(find_group(circles.find(rank)->position, wait.group));
    if (!known.contains(&circle)) known[&circle] = doings_of(circle, waits);
    const bool complete = std::ranges::all_of(known[&circle], [&](const auto& doing) {
      const bool is_own = doing.second == 1 && doing.first == &wait;
      return is_own || matches(doing.first);
    });
    if (complete) ranks.push_back(rank);
  }
  return ranks;
}

/// All but the ranks of the commonest operation. None where two are as common.
std::vector<int> find_odd_ones(const std::map<int, Wait>& waits) {
  std::vector<std::vector<int>> camps;
  for (const auto& entry : waits) {
    if (entry.second.point_to_point) continue;
    const auto camp = std::find_if(camps.begin(), camps.end(), [&](const auto& ranks) {
      return may_be_same(waits.at(ranks.front()), entry.second);
    });
    (camp == camps.end() ? camps.emplace_back() : *camp).push_back(entry.first);
  }
  for (const auto& [rank, wait] : waits) {
    if (wait.point_to_point) camps.push_back({rank});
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

std::map<int, Wait> waits_of(const std::vector<Participant>& participants,
                             const std::map<std::string, int64_t>& elsewhere) {
  const Circles circles(participants);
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
      const auto* group = group_ahead_in(rank, circles, elsewhere);
      if (group != nullptr) wait = Wait{.group = group->name, .sequence = group->entered};
      if (!wait && rank.timed_out) wait = Wait{};
    }
    if (wait) waits[rank.rank] = *wait;
  }
  return waits;
}

bool is_held_by_wait(const model::Position& position) {
  return !distributed_call(position.stack).empty() ||
         position.kernel_wait.find("nanosleep") == std::string::npos;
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
  const Circles circles(participants);
  if (standoff.culprits = find_absent(circles, standoff.waits); !standoff.culprits.empty()) {
    standoff.kind = Kind::absent;
  } else if (standoff.stuck = find_fully_entered(circles, standoff.waits); !standoff.stuck.empty()) {
    standoff.kind = Kind::transport;
  } else {
    standoff.kind = Kind::mismatch;
    standoff.culprits = find_odd_ones(standoff.waits);
  }
  return standoff;
}

}  // namespace safelaunch::watchdog
