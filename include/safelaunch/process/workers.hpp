#pragma once

#include <set>
#include <vector>

#include "safelaunch/process/tree.hpp"

namespace safelaunch::process {

/// Signals the processes of one attempt: the workers that we started, and whatever else is below us.
///
/// Each worker leads a process group, or has joined the terminal's. That one also holds the launcher and the
/// rest of its pipeline, so our processes in it are signalled one by one.
class Workers {
 public:
  struct Stop {
    int signal = 0;
    /// The ranks are to save their work, so the DataLoader workers of one that handles the signal are left
    /// out: their death would raise an exception in the middle of its checkpoint.
    bool to_save = false;
    /// The terminal has sent the signal to its group already.
    bool typed = false;
  };

  explicit Workers(int terminal_group = 0) : terminal_group_(terminal_group) {}

  void add(int pid);
  void mark_ended(int pid) { running_.erase(pid); }
  /// For when we still have children: whether one of them is the job's, and not a helper of our own.
  [[nodiscard]] bool any_left() const;

  // These three leave out the processes in `spared`.

  /// Sends a stop signal to each worker's group, and wakes what is stopped so that it can act on it.
  void signal_groups(const Stop& stop, std::set<int> spared);
  /// Sends SIGTERM to each orphan, with its group, unless a stop signal that it heeds has reached it already.
  void stop_orphans(const std::set<int>& spared);
  void kill_everything(const std::set<int>& spared) const;

  /// Sends a signal to each running worker that has a handler for it, or else to the topmost processes below
  /// it that have one. Returns how many there were.
  [[nodiscard]] size_t signal_handlers(int signal) const;

 private:
  void signal_group(int group, int signal, const std::vector<ProcessInfo>& below,
                    const std::set<int>& spared);

  int terminal_group_;
  std::set<int> started_;
  std::set<int> running_;
  int stop_signal_ = 0;
  std::set<int> signalled_groups_;
  std::set<int> terminated_groups_;
  /// Members of those groups that have not had the signal.
  std::set<int> passed_over_;
};

}  // namespace safelaunch::process
