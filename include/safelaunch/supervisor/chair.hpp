#pragma once

#include "safelaunch/cluster/stall_council.hpp"
#include "safelaunch/supervisor/judge.hpp"
#include "safelaunch/supervisor/store_link.hpp"

namespace safelaunch::supervisor {

/// The leader's duties. It acts on what the board shows and on nothing else, so that another launcher can
/// take over at any point.
class Chair {
 public:
  struct Helpers {
    /// Opens the run directory if that is still to do.
    std::function<void(const cluster::Roster*)> settle_in;
    /// Of this node's running attempt.
    std::function<model::Evidence()> evidence_so_far;
  };

  Chair(JobContext& job, Judge& judge, StoreLink& link, cluster::Rules rules, Helpers helpers);

  /// To be called whenever the board has changed, and a few times a second.
  void advance();
  /// The whole evidence behind a verdict of this launcher's, of which the others get an outline.
  std::optional<model::Evidence> take_evidence(int round);

 private:
  /// What has been done in the open round, and may not have come back from the store yet.
  struct Minutes {
    int round = 0;
    util::Seconds since{};
    bool seated = false;
    bool stopped = false;
    bool judged = false;
    util::Seconds next_reform_check{};
    cluster::StallCouncil council;
  };

  /// False if this launcher is itself a stranger to the job, and must not act for it.
  bool turn_away_strangers(util::Seconds now);
  void form(util::Seconds now);
  void watch(util::Seconds now);
  void consider_new_nodes(util::Seconds now);
  void give_up_on_laggards(util::Seconds now);
  void judge_round();
  void stop(const cluster::Stop& stop);
  void publish(Verdict verdict);

  JobContext& job_;
  Judge& judge_;
  StoreLink& link_;
  cluster::Rules rules_;
  Helpers helpers_;
  Minutes minutes_;
  std::set<cluster::Id> dismissed_;
  std::map<int, model::Evidence> evidence_;
};

}  // namespace safelaunch::supervisor
