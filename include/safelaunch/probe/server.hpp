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
  /// Answers the question that is being heard.
  void reply(std::string_view answer);
  /// Has faulthandler write the process's stacks, which needs no GIL. It is a signal, so only for a job that
  /// is being stopped.
  static void demand_dump(int pid);
  /// Reads what has arrived by now, and how the processes that have gone ended.
  void drain();

 private:
  struct Connection {
    int pid = 0;
    std::vector<int> ancestors;
    /// Known from its first bytes. A process opens more connections to ask, and to write a stack.
    Peer* peer = nullptr;
    std::optional<PeerReader> parser;
    std::optional<process::Reader> reader;
    std::shared_ptr<const Record> memory;
    bool being_read = false;
  };

  void add(util::Fd socket, int pid);
  Peer& peer_of(Connection& connection, bool is_new);
  void place_in_tree(Connection& connection);
  void read(Connection& connection, std::string_view bytes);
  void end(const Connection& connection);
  void forget_ended();

  process::Loop& loop_;
  std::string socket_;
  util::Seconds started_;
  std::function<void(const Peer&, const News&)> on_news_;
  Peers peers_;
  std::list<Connection> connections_;
  Connection* asker_ = nullptr;
  process::Timer tidy_;
  process::UnixListener listener_;
};

}  // namespace safelaunch::probe
