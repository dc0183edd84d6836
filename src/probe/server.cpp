#include "safelaunch/probe/server.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "safelaunch/process/tree.hpp"

namespace safelaunch::probe {
namespace {

/// As in position.py.
constexpr int dump_signal = 58;

std::vector<int> ancestors_of(int pid) {
  constexpr size_t most = 64;
  std::vector<int> ancestors;
  for (auto info = process::inspect(pid); info && info->parent != ::getpid() && ancestors.size() < most;) {
    ancestors.push_back(info->parent);
    info = process::inspect(info->parent);
  }
  return ancestors;
}

bool is_listening(const Peer& peer) { return peer.can_answer && !peer.ended && !peer.record.exiting; }

}  // namespace

Server::Server(process::Loop& loop, const std::filesystem::path& socket, util::Seconds started,
               std::function<void(const Peer&, const News&)> on_news)
    : loop_(loop),
      socket_(socket),
      started_(started),
      on_news_(std::move(on_news)),
      tidy_(loop),
      listener_(loop, socket, [this](util::Fd connection, int pid) { add(std::move(connection), pid); }) {}

void Server::add(util::Fd socket, int pid) {
  auto& peer = peers_.emplace_back(Peer{.pid = pid, .ancestors = ancestors_of(pid)});
  auto& connection = connections_.emplace_back(Connection{peer, PeerReader(peer, socket_, started_)});
  connection.reader.emplace(
      loop_, std::move(socket),
      [this, &connection](std::string_view bytes) {
        for (const auto& news : connection.parser.feed(bytes, process::monotonic_now() - started_)) {
          on_news_(connection.peer, news);
        }
      },
      [this, &peer] {
        peer.ended = process::monotonic_now() - started_;
        if (!tidy_.pending()) tidy_.start(util::Seconds(0.1), [this] { forget_ended(); });
      });
}

void Server::forget_ended() {
  connections_.remove_if([](const Connection& connection) { return connection.peer.ended.has_value(); });
  const auto is_bystander = [](const Peer& peer) {
    const bool imported_as_rank = peer.can_answer && peer.ancestors.size() <= 1;
    return peer.ended && !peer.record.entered_rendezvous && !peer.ancestors.empty() && !imported_as_rank;
  };
  auto excess = std::count_if(peers_.begin(), peers_.end(), is_bystander) -
                static_cast<std::ptrdiff_t>(most_bystanders);
  peers_.remove_if([&](const Peer& peer) { return is_bystander(peer) && excess-- > 0; });
}

void Server::send(const Connection& connection, char byte) {
  ::send(connection.reader->fd(), &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void Server::ask_all(bool thorough) {
  for (const auto& connection : connections_) {
    if (!is_listening(connection.peer)) continue;
    connection.peer.answer.reset();
    send(connection, thorough ? '!' : '?');
  }
}

bool Server::all_answered() const {
  return std::all_of(peers_.begin(), peers_.end(),
                     [](const Peer& peer) { return peer.answer || !is_listening(peer); });
}

void Server::reply(const Peer& peer, bool yes) {
  for (const auto& connection : connections_) {
    if (&connection.peer == &peer) send(connection, yes ? 'y' : 'n');
  }
}

void Server::demand_dump(const Peer& peer) {
  const auto ours = process::descendants_of(::getpid());
  const bool is_ours =
      std::any_of(ours.begin(), ours.end(), [&](const auto& process) { return process.pid == peer.pid; });
  // Without the handler, which goes as the interpreter exits, the signal would kill.
  if (is_ours && !peer.ended &&
      process::disposition(peer.pid, dump_signal) == process::Disposition::handled) {
    ::syscall(SYS_tgkill, peer.pid, peer.pid, dump_signal);
  }
}

void Server::drain() {
  listener_.accept_waiting();
  for (auto& connection : connections_) connection.reader->drain();
}

}  // namespace safelaunch::probe
