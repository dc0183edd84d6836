#pragma once

#include <functional>
#include <list>

#include "safelaunch/probe/roster.hpp"
#include "safelaunch/process/unix_socket.hpp"

namespace safelaunch::probe {

/// Listens to the probes of one attempt.
class Server {
 public:
  /// Of the processes that have ended and never joined a group, only this many are remembered.
  static constexpr size_t most_bystanders = 256;

  /// Throws std::system_error.
  Server(process::Loop& loop, const std::filesystem::path& socket, util::Seconds started,
         std::function<void(const Peer&, const News&)> on_news);

  [[nodiscard]] const Peers& peers() const { return peers_; }

  /// Asks each probe that can answer where it is. Until one does, its `answer` is empty. `thorough` is only
  /// for a job that has failed or stalled.
  void ask_all(bool thorough);
  [[nodiscard]] bool all_answered() const;
  void reply(const Peer& peer, bool yes);
  /// Has faulthandler write the process's stacks, which needs no GIL. It is a signal, so only for a job that
  /// is being stopped.
  static void demand_dump(const Peer& peer);
  /// Reads what has arrived by now.
  void drain();

 private:
  struct Connection {
    Peer& peer;
    PeerReader parser;
    std::optional<process::Reader> reader;
  };

  void add(util::Fd socket, int pid);
  void forget_ended();
  static void send(const Connection& connection, char byte);

  process::Loop& loop_;
  std::string socket_;
  util::Seconds started_;
  std::function<void(const Peer&, const News&)> on_news_;
  Peers peers_;
  std::list<Connection> connections_;
  process::Timer tidy_;
  process::UnixListener listener_;
};

}  // namespace safelaunch::probe
