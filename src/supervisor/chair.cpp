#include "safelaunch/supervisor/chair.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "safelaunch/attempt/lifecycle.hpp"
#include "safelaunch/cluster/admission.hpp"
#include "safelaunch/cluster/merge.hpp"
#include "safelaunch/cluster/seating.hpp"
#include "safelaunch/diagnosis/diagnose.hpp"
#include "safelaunch/report/outline.hpp"
#include "safelaunch/supervisor/crew.hpp"

namespace safelaunch::supervisor {

using coordination::message_of;

Chair::Chair(JobContext& job, Judge& judge, StoreLink& link, cluster::Rules rules, Helpers helpers)
    : job_(job),
      judge_(judge),
      link_(link),
      rules_(std::move(rules)),
      helpers_(std::move(helpers)),
      minutes_{.since = *link.leads} {
  link_.send(message_of(cluster::Run{.folder = RunDirectory::new_name(),
                                     .started_at = seconds_since_1970(),
                                     .server = link_.admission->serves ? link_.admission->id : ""}));
}

void Chair::advance() {
  const auto& board = link_.board;
  const auto now = process::monotonic_now();
  const int round = board.open_round();
  if (round != minutes_.round) {
    link_.store().erase(coordination::leader_prefix_of(round - 1));
    minutes_ = {.round = round, .since = now};
  }
  const bool is_over = round > 0 && !board.round(round - 1).verdict->again;
  if (!board.run || is_over || minutes_.judged || !turn_away_strangers(now)) return;
  for (const auto& [id, refusal] : cluster::misfits(board, rules_, round, now)) {
    if (dismissed_.insert(id).second) link_.send(coordination::refusal_message(id, refusal));
  }
  if (board.round(round).roster) return watch(now);
  if (!minutes_.seated) form(now);
}

bool Chair::turn_away_strangers(util::Seconds now) {
  const auto& board = link_.board;
  if (!board.round(0).roster) return true;
  if (board.refusals.contains(link_.id()) || !board.members.contains(link_.id())) return false;
  const auto strangers = cluster::strangers(board);
  // With etcd a stranger can come to lead. The job's nodes may all be dead, which their leases soon show.
  const bool is_one = strangers.contains(link_.id());
  if (is_one && now < *link_.leads + rules_.cluster.patience.silence) return false;
  for (const auto& [id, refusal] : strangers) {
    if (!dismissed_.insert(id).second) continue;
    link_.send(coordination::refusal_message(id, refusal));
    if (is_one) continue;
    const auto& member = board.members.at(id);
    job_.console.warn_once("stranger " + member.name,
                           fmt::format("turned away a launcher on {}, which runs {} and so is of another job",
                                       member.name, cluster::describe(member.origin)));
  }
  return !is_one;
}

void Chair::form(util::Seconds now) {
  constexpr util::Seconds worth_telling{15};
  auto seating = cluster::seat_nodes(link_.board, rules_, minutes_.round, minutes_.since, now);
  if (const auto* wait = std::get_if<cluster::Wait>(&seating)) {
    if (wait->missing.empty() || now < minutes_.since + worth_telling) return;
    job_.console.warn_once(fmt::format("waiting {}", minutes_.round),
                           fmt::format("waiting for {}, for up to {}", wait->missing,
                                       util::format_duration(rules_.cluster.patience.join)));
  } else if (auto* roster = std::get_if<cluster::Roster>(&seating)) {
    minutes_.seated = true;
    if (const auto doubt = minutes_.round == 0 ? cluster::doubt_about(*roster) : ""; !doubt.empty())
      job_.console.say(doubt);
    helpers_.settle_in(roster);
    judge_.make_ready(cluster::world_size_of(*roster), minutes_.round == 0);
    roster->ledger = judge_.relauncher().ledger();
    link_.send(message_of(minutes_.round, *roster));
  } else if (const auto* failure = std::get_if<model::LaunchFailure>(&seating)) {
    helpers_.settle_in(nullptr);
    AttemptResult result{.evidence = {.workload = judge_.relauncher().workload()}, .failed = true};
    result.evidence.launch_failure = *failure;
    const bool first = minutes_.round == 0;
    publish(judge_.judge(std::move(result),
                         {.enough_nodes_left = false,
                          .never_formed = first,
                          .absent_node = first ? cluster::first_absent(link_.board, rules_) : ""}));
  } else {
    publish(Judge::interrupt_between_attempts(std::get<cluster::Interrupted>(seating).signal));
  }
}

void Chair::watch(util::Seconds now) {
  const auto& board = link_.board;
  const auto& round = board.round(minutes_.round);
  if (cluster::awaited(board, minutes_.round).empty()) return judge_round();
  if (round.stop) return give_up_on_laggards(now);

  const auto is_lost = [&](const cluster::Seat& seat) {
    return board.gone.contains(seat.id) && !round.testimonies.contains(seat.id);
  };
  if (std::ranges::any_of(round.roster->seats, is_lost)) return stop({cluster::Stop::Reason::lost_node});
  consider_new_nodes(now);
  for (const auto& order : minutes_.council.advance(round, now)) {
    std::visit(
        [&]<typename Order>(const Order& which) {
          if constexpr (std::same_as<Order, cluster::StallCouncil::Warn>) {
            link_.send(message_of(minutes_.round,
                                  cluster::Notice{which.serial, diagnosis::diagnose(which.evidence)}));
          } else {
            link_.send(message_of(minutes_.round, which));
          }
        },
        order);
  }
}

void Chair::consider_new_nodes(util::Seconds now) {
  if (now < minutes_.next_reform_check || !cluster::should_reform(link_.board, rules_, minutes_.round, now))
    return;
  // Finding out reads the checkpoints' folders.
  minutes_.next_reform_check = now + util::Seconds(10);
  const auto obstacle = judge_.relauncher().obstacle_to_reform(helpers_.evidence_so_far());
  if (obstacle.empty()) return stop({cluster::Stop::Reason::new_node});
  job_.console.warn_once("reform", "a node waits to join, and the job is not stopped for it: " + obstacle);
}

void Chair::give_up_on_laggards(util::Seconds now) {
  const auto& round = link_.board.round(minutes_.round);
  const auto grace = round.stop->reason == cluster::Stop::Reason::signal
                         ? std::max(rules_.shutdown, job_.options.stop_grace.value_or(rules_.shutdown))
                         : rules_.shutdown;
  const auto longest_stop = job_.options.monitor_interval + grace + attempt::Timeouts().kill;
  if (now < std::max(round.stop_at, minutes_.since) + longest_stop + rules_.cluster.patience.silence) return;
  for (const auto& id : cluster::awaited(link_.board, minutes_.round)) {
    if (dismissed_.insert(id).second) link_.send(coordination::silence_message(id));
  }
}

void Chair::stop(const cluster::Stop& stop) {
  if (!std::exchange(minutes_.stopped, true)) link_.send(message_of(minutes_.round, stop));
}

void Chair::judge_round() {
  auto& board = link_.board;
  const auto& round = board.round(minutes_.round);
  auto merged = cluster::merge_round(board, rules_, minutes_.round);
  auto& evidence = merged.evidence;
  const bool all_reported = std::ranges::all_of(
      evidence.nodes, [](const auto& node) { return node.fate == model::NodeEvidence::Fate::reported; });
  const Circumstances circumstances{
      .may_relaunch = !cluster::fatal_signal(board, rules_, *round.roster),
      // With plain restarts a lost node is waited for, as under torchrun. A policy has a status for it.
      .enough_nodes_left =
          !judge_.relauncher().policy() ||
          std::ssize(cluster::candidates(board, rules_, minutes_.round + 1)) >= rules_.cluster.least_nodes,
      .for_new_node = round.stop && round.stop->reason == cluster::Stop::Reason::new_node && merged.failed &&
                      all_reported && !evidence.launch_failure};
  publish(judge_.judge({.evidence = std::move(evidence),
                        .failed = merged.failed,
                        .survivors = merged.survivors,
                        .unrunnable = merged.unrunnable},
                       circumstances));
}

void Chair::publish(Verdict verdict) {
  minutes_.judged = true;
  verdict.leader = link_.admission->id;
  verdict.ledger = judge_.relauncher().ledger();
  if (verdict.attempt) {
    auto& evidence = verdict.attempt->evidence;
    evidence = report::outline_of(evidence_[minutes_.round] = std::move(evidence));
  }
  link_.send(message_of(minutes_.round, verdict));
}

std::optional<model::Evidence> Chair::take_evidence(int round) {
  auto found = evidence_.extract(round);
  return found ? std::optional(std::move(found.mapped())) : std::nullopt;
}

}  // namespace safelaunch::supervisor
