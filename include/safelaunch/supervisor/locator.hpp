#pragma once

#include <map>

#include "safelaunch/probe/py_spy.hpp"
#include "safelaunch/supervisor/ranks_view.hpp"

namespace safelaunch::supervisor {

/// Finds out where each rank is, and keeps that as evidence.
class Locator {
 public:
  using Next = std::function<void()>;

  explicit Locator(AttemptContext& attempt) : attempt_(attempt), timer_(attempt.job.loop) {}

  /// Asks the probes, and goes on once all have answered or a second has passed. No rank is disturbed.
  void ask(Next next);
  void on_answer();
  /// Notes each rank's position now. An answer that is noted already stays.
  void note_positions();
  void forget() { positions_.clear(); }

  // These two use signals and ptrace, so they are only for a job that is being stopped.
  /// Has faulthandler show the ranks that have not answered, and the DataLoader workers that ranks wait for.
  void demand_dumps();
  /// That, and py-spy where it is installed; then goes on, within two and a half seconds.
  void dig(Next next);

  void add_positions(model::Evidence& evidence) const;

 private:
  void spy();
  void finish_spying();
  void go_on();
  [[nodiscard]] std::vector<LiveRank> ranks() const;

  AttemptContext& attempt_;
  /// By rank; a wrapped command that has none is under nothing.
  std::map<std::optional<int>, model::Position> positions_;
  /// The probed processes whose dumps belong to each rank, its own first.
  std::map<std::optional<int>, std::vector<int>> dumped_;
  struct Spying {
    std::optional<int> rank;
    int pid;
    std::unique_ptr<probe::PySpy> run;
  };
  std::vector<Spying> spying_;
  bool asking_ = false;
  Next next_;
  process::Timer timer_;
};

}  // namespace safelaunch::supervisor
