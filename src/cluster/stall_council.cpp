#include "safelaunch/cluster/stall_council.hpp"

#include <algorithm>
#include <utility>

#include "safelaunch/cluster/merge.hpp"

namespace safelaunch::cluster {
namespace {

using Level = Quiet::Level;

Level level_of_job(const Round& round) {
  Level alone = Level::stop;
  Level if_awaited = Level::stop;
  bool waiting = false;
  bool may_stop = false;
  bool running = false;
  for (const auto& seat : round.roster->seats) {
    if (round.testimonies.contains(seat.id)) continue;
    const auto quiet = round.quiet.find(seat.id);
    if (quiet == round.quiet.end()) return Level::moving;
    alone = std::min(alone, quiet->second.level);
    if_awaited = std::min(if_awaited, quiet->second.level_if_awaited);
    waiting |= quiet->second.waiting;
    may_stop |= quiet->second.may_stop;
    running = true;
  }
  if (!running) return Level::moving;
  return std::min(waiting ? if_awaited : alone, may_stop ? Level::stop : Level::warn);
}

Counts fewest_entered(const Round& round) {
  Counts fewest;
  for (const auto& [id, quiet] : round.quiet) {
    for (const auto& [group, count] : quiet.stuck_at) {
      auto& least = fewest.try_emplace(group, count).first->second;
      least = std::min(least, count);
    }
  }
  return fewest;
}

const Testimony* latest_word_of(const Round& round, const Id& id, int serial) {
  if (const auto last = round.testimonies.find(id); last != round.testimonies.end()) return &last->second;
  const auto seen = round.sightings.find(id);
  return seen != round.sightings.end() && seen->second.serial == serial ? &seen->second.testimony : nullptr;
}

model::Evidence evidence_so_far(const Round& round, int serial) {
  const auto& seats = round.roster->seats;
  std::vector<Testimony> copies(seats.size());
  std::vector<Witnessed> nodes(seats.size());
  for (size_t i = 0; i < seats.size(); ++i) {
    if (const auto* word = latest_word_of(round, seats[i].id, serial))
      nodes[i].testimony = &(copies[i] = *word);
  }
  return merge(round, nodes).evidence;
}

}  // namespace

std::vector<StallCouncil::Order> StallCouncil::advance(const Round& round, Seconds now) {
  std::vector<Order> orders;
  if (!round.start || round.stop) return orders;
  if (auto fewest = fewest_entered(round); fewest != stuck_at_)
    orders.emplace_back(stuck_at_ = std::move(fewest));
  // An earlier leader may have got further.
  notices_ = std::max(notices_, round.notice.serial);
  if (round.look.serial > look_.serial) {
    look_ = round.look;
    if (look_.dig) asked_at_ = now;
  }

  const Level level = level_of_job(round);
  if (asked_at_) {
    const bool all_answered = std::ranges::all_of(round.roster->seats, [&](const Seat& seat) {
      return latest_word_of(round, seat.id, look_.serial) != nullptr;
    });
    if (!all_answered && now < *asked_at_ + time_to_look) return orders;
    asked_at_.reset();
    if (look_.dig) {
      orders.emplace_back(Stop{Stop::Reason::hang});
    } else if (auto evidence = evidence_so_far(round, look_.serial);
               evidence.stall && level != Level::moving) {
      warned_ = true;
      orders.emplace_back(Warn{++notices_, std::move(evidence)});
    }
  } else if (!look_.dig && (level == Level::stop || (level == Level::warn && !warned_))) {
    look_ = {look_.serial + 1, level == Level::stop};
    asked_at_ = now;
    orders.emplace_back(look_);
  } else if (level == Level::moving && std::exchange(warned_, false)) {
    orders.emplace_back(Notice{++notices_});
  }
  return orders;
}

}  // namespace safelaunch::cluster
