#include "safelaunch/probe/hidden_failure.hpp"

#include <algorithm>
#include <csignal>
#include <set>

namespace safelaunch::probe {
namespace {

/// A wrapper that goes on for longer than this after a Python has died had other work to do.
constexpr util::Seconds last_moments{2};

/// How it died. Nothing where it was told to stop, as by `timeout` or `head`, or where it chose a status that
/// its wrapper has seen or that says nothing of the training.
std::optional<model::Exit> death_of(const Peer& peer, bool trains) {
  if (!peer.ended || (peer.exit && peer.exit->ok())) return std::nullopt;
  if (peer.exit && peer.exit->signal != 0) {
    const bool told = std::set{SIGTERM, SIGINT, SIGHUP, SIGPIPE}.contains(peer.exit->signal);
    return told ? std::nullopt : peer.exit;
  }
  const auto& record = peer.record;
  if (!peer.exit && record.crash) return model::Exit{.signal = record.crash->signal};
  const auto ended_it = [&](const model::RaisedException& raised) {
    const bool caught = raised.seen == model::RaisedException::Seen::exit;
    return raised.fatal && (!caught || peer.piped);
  };
  const auto told_it = [](const model::RaisedException& raised) {
    return raised.fatal && (raised.type == "KeyboardInterrupt" || raised.type == "BrokenPipeError");
  };
  if (std::ranges::any_of(record.exceptions, told_it)) return std::nullopt;
  if (std::ranges::any_of(record.exceptions, ended_it)) return peer.exit.value_or(model::Exit{.code = 1});
  if (peer.exit && trains && peer.piped) return peer.exit;
  // Where the kernel does not tell, SIGKILL shows only as an end without a word.
  const bool vanished = !peer.exit && !record.exiting && !peer.replaced;
  return vanished && trains && peer.piped ? std::optional(model::Exit{.signal = SIGKILL}) : std::nullopt;
}

bool leads_training(const Peers& peers, const Peer& top) {
  return std::ranges::any_of(peers, [&](const Peer& peer) {
    const Peer* above = takes_part(peer) ? &peer : nullptr;
    while (above != nullptr && above != &top) above = python_parent(peers, *above);
    return above != nullptr;
  });
}

}  // namespace

std::optional<HiddenFailure> hidden_failure(const Peers& peers, size_t slot, util::Seconds now) {
  const Peer* last_training = nullptr;
  const Peer* last_to_end = nullptr;
  bool trained_well = false;
  bool another_ended_well = false;
  for (const auto& peer : peers) {
    // A Python that started it has seen its status, and has the last word.
    if (peer.slot != slot || peer.forked || python_parent(peers, peer) != nullptr) continue;
    if (leads_training(peers, peer)) {
      trained_well |= last_training != nullptr && !death_of(*last_training, true);
      last_training = &peer;
    }
    another_ended_well |= peer.ended && !death_of(peer, false);
    if (peer.ended && (last_to_end == nullptr || peer.ended >= last_to_end->ended)) last_to_end = &peer;
  }
  const Peer* suspect = last_training != nullptr ? last_training : last_to_end;
  if (suspect == nullptr || suspect->ancestors.empty()) return std::nullopt;
  const auto death = death_of(*suspect, last_training != nullptr);
  if (!death) return std::nullopt;
  const bool came_last = now - *suspect->ended < last_moments;
  // Where none was seen to train, one that has imported torch was about to, and so was the only one.
  const bool is_the_job = last_training != nullptr
                              ? suspect->piped || !trained_well
                              : suspect->piped && came_last && (suspect->can_answer || !another_ended_well);
  return is_the_job ? std::optional(HiddenFailure{suspect, *death, came_last}) : std::nullopt;
}

}  // namespace safelaunch::probe
