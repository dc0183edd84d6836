#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "safelaunch/model/report.hpp"
#include "safelaunch/plan/cluster.hpp"

// What the launchers of a job tell each other, and the board on which each keeps what it has heard. A round
// is one attempt, from choosing its nodes to its verdict. Times called `at` are on the board's own clock.
namespace safelaunch::cluster {

using Id = std::string;
using util::Seconds;
using Counts = std::map<std::string, int64_t>;

struct Run {
  /// Of the default run directory.
  std::string folder;
  double started_at = 0;
  /// The launcher in which the store lives, if one does.
  Id server;
};

/// Who started a launcher, and what it runs. In a job with a token or an id of its own, all are left empty.
struct Origin {
  /// Empty where the number has no name.
  std::string user;
  uint32_t uid = 0;
  std::string script;
};

/// Why a launcher will never get a seat.
struct Refusal {
  std::string reason;
  std::string advice;
};

/// What a launcher says of itself.
struct Member {
  std::string name;
  std::optional<int> node_rank;
  int ranks = 1;
  /// Where the others reach it. Empty is the endpoint's host.
  std::string address;
  /// The job cannot go on without it, as the store lives there.
  bool serves = false;
  /// The last round that it is ready to start.
  int ready_for = 0;
  /// The signal from outside that it got.
  std::optional<int> leaving;
  std::string role;
  Origin origin;
};

struct Seat {
  Id id;
  /// Unique in the job.
  std::string name;
  int ranks = 1;
  std::string role;
  Origin origin;
};

struct Roster {
  /// In the order of their ranks.
  std::vector<Seat> seats;
  std::string master_address;
  /// The relaunch policy's.
  std::string ledger;
};

/// From the first node, once it serves the workers' store.
struct Start {
  uint16_t port = 0;
  std::optional<model::LaunchFailure> failure;
};

/// Why every node stops its ranks. The first reason stands.
struct Stop {
  enum class Reason { failure, signal, hang, lost_node, new_node };
  Reason reason = Reason::failure;
  int signal = 0;
};

/// How an attempt went on one node, or where it stands.
struct Testimony {
  model::Evidence evidence;
  std::vector<std::string> relaunch_notes;
  bool failed = false;
  bool survivors = false;
  bool unrunnable = false;
  /// When the node heard the Start and the Stop, on the evidence's clock.
  Seconds heard_start{};
  std::optional<Seconds> heard_stop;
  /// Apart from the evidence, as the notes are, since redacting would change their paths.
  std::vector<model::SavedFile> saved_files;
};

/// How long a node has been without progress. Nothing is sent while a job moves.
struct Quiet {
  enum class Level { moving, warn, stop };
  Level level = Level::moving;
  /// The same if repeated output does not count, which it does not while any rank of the job waits.
  Level level_if_awaited = Level::moving;
  bool waiting = false;
  /// The user's timeout binds, or a rank here is seen to be held by others.
  bool may_stop = false;
  /// The fewest collectives that a rank here has entered, by group, where that has long stood still.
  Counts stuck_at;

  bool operator==(const Quiet&) const = default;
};

/// The leader asks where the ranks are.
struct Look {
  int serial = 0;
  /// A stop is decided, so signals and ptrace may be used.
  bool dig = false;
};

struct Sighting {
  int serial = 0;
  Testimony testimony;
};

/// A warning of a stall, or with no diagnosis its end.
struct Notice {
  int serial = 0;
  std::optional<model::Diagnosis> diagnosis;
};

struct Verdict {
  /// Absent where the job was stopped between two attempts.
  std::optional<model::AttemptRecord> attempt;
  bool failed = false;
  bool unrunnable = false;
  std::optional<int> stop_signal;
  /// Another attempt follows.
  bool again = false;
  int exit_status = 0;
  std::string ledger;
  Id leader;
};

struct Round {
  std::optional<Roster> roster;
  Seconds roster_at{};
  std::optional<Start> start;
  Seconds start_at{};
  std::optional<Stop> stop;
  Seconds stop_at{};
  /// Changes whenever a collective times out on any node.
  std::string timeout;
  Counts stuck_at;
  Look look;
  Notice notice;
  std::optional<Verdict> verdict;
  Seconds verdict_at{};

  // The leader's alone.
  std::map<Id, Quiet> quiet;
  std::map<Id, Sighting> sightings;
  std::map<Id, Testimony> testimonies;
};

struct Departure {
  enum class How { left, disconnected, silent };
  How how = How::left;
  Seconds at{};
};

struct Board {
  std::optional<Run> run;
  std::map<Id, Refusal> refusals;
  std::map<int, Round> rounds;
  /// The leader's last word: where the bundle is, if there is one.
  std::optional<std::string> end;

  // The leader's alone.
  std::map<Id, Member> members;
  std::map<Id, Seconds> arrived_at;
  std::map<Id, Departure> gone;
  /// Each node's share of the bundle, sent once it has the last verdict.
  std::map<Id, std::string> farewells;

  /// An empty one where nothing is known of it.
  [[nodiscard]] const Round& round(int number) const;
  /// The first round with no verdict.
  [[nodiscard]] int open_round() const;
  /// The latest roster before that round, or null.
  [[nodiscard]] const Roster* roster_before(int number) const;
};

/// What the leader's decisions go by.
struct Rules {
  plan::Cluster cluster;
  /// How long workers get to stop.
  Seconds shutdown{30};
  /// By node rank, where a scheduler names the nodes.
  std::vector<std::string> node_names;
};

/// A node that has lost the store gives its ranks this long before SIGKILL.
inline constexpr Seconds fence_grace{2};

/// Nothing for a launcher with no seat.
std::optional<plan::Placement> placement_of(const Roster& roster, const Id& id);
int world_size_of(const Roster& roster);

/// Whether it is safe in a file's name, a variable and a message: up to 253 letters, digits and `._-:%`.
bool is_plain_name(std::string_view name);

}  // namespace safelaunch::cluster
