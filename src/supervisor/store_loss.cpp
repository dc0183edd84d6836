#include "safelaunch/supervisor/store_loss.hpp"

#include <fmt/format.h>

#include "safelaunch/cluster/merge.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::supervisor {
namespace {

/// Another node of the job, which served the store until the link to it was lost.
struct LostServer {
  const cluster::Roster& roster;
  int node = 0;
  int own_node = 0;
  bool silent = false;
  /// When it was given up, on the monotonic clock. Absent between two attempts.
  std::optional<util::Seconds> given_up_at;
};

std::optional<LostServer> lost_server(const StoreLink& link, int round) {
  const auto& board = link.board;
  const auto* roster = board.roster_before(round + 1);
  if (roster == nullptr || !board.run || !link.has_vanished()) return std::nullopt;
  const auto server = cluster::placement_of(*roster, board.run->server);
  const auto self = cluster::placement_of(*roster, link.admission->id);
  if (!server || !self || server->node == self->node) return std::nullopt;
  return LostServer{*roster, server->node, self->node, link.loss->kind == coordination::Loss::Kind::silent,
                    board.round(round).start ? std::optional(link.lost_at) : std::nullopt};
}

/// The job's evidence, as far as this node has it. `started` is when the clock of `own` began.
model::Evidence evidence_without_server(const LostServer& server, model::Evidence own, util::Seconds started,
                                        const plan::Patience& patience) {
  using Fate = model::NodeEvidence::Fate;
  cluster::Testimony testimony{.evidence = std::move(own)};
  testimony.relaunch_notes = std::move(testimony.evidence.relaunch_notes);
  testimony.saved_files = std::move(testimony.evidence.saved_files);
  std::vector<cluster::Witnessed> nodes(server.roster.seats.size());
  nodes[server.own_node].testimony = &testimony;
  auto& lost = nodes[server.node];
  lost.fate = server.silent ? Fate::silent : Fate::disconnected;
  const auto unheard = server.silent ? patience.silence : patience.reconnect;
  if (server.given_up_at) lost.lost = std::max(*server.given_up_at - unheard - started, util::Seconds(0));
  return cluster::merge({.roster = server.roster}, nodes).evidence;
}

model::LaunchFailure explain_store_loss(const coordination::Loss& loss, const plan::Cluster& cluster,
                                        const std::vector<std::string>& node_names) {
  using enum coordination::Loss::Kind;
  using model::Cause;
  const auto where = util::join(cluster.endpoints, ", ");
  const auto store = (cluster.etcd ? "etcd at " : "the launcher at ") + where;
  const auto reason = loss.reason.empty() ? "" : " (" + util::printable(loss.reason) + ")";
  switch (loss.kind) {
    case port_taken:
      return {
          Cause::port_in_use, fmt::format("port {} is taken, so the nodes cannot meet there", cluster.port),
          fmt::format("Give every node another port. `ss -ltnp sport = :{}` shows who holds this one{}.",
                      cluster.port, cluster.fixed ? "; it may be a second launcher with --node-rank 0" : "")};
    case refused:
      return {Cause::rendezvous_failure,
              fmt::format("{} turned this node away: {}", store, util::printable(loss.reason)),
              cluster.etcd
                  ? "Every node needs the same --rdzv-id, --nnodes and SAFELAUNCH_TOKEN, and --rdzv-conf "
                    "protocol, ca_cert, ssl_cert and ssl_cert_key as etcd asks for them."
                  : "Every node needs the same --rdzv-id, --nnodes and SAFELAUNCH_TOKEN, and each job a port "
                    "of its own."};
    case unreachable: {
      if (cluster.etcd) {
        return {Cause::rendezvous_failure, fmt::format("{} could not be reached{}", store, reason),
                "Check that etcd runs there, and serves its v3 API over HTTP, as it does by default."};
      }
      const auto first = !cluster.fixed       ? "the first node"
                         : node_names.empty() ? "node 0"
                                              : "node 0 (" + node_names[0] + ")";
      const auto message = fmt::format("{} never arrived at {} within {}{}", first, where,
                                       util::format_duration(cluster.patience.join), reason);
      if (loss.reason.starts_with("Host not found")) {
        return {Cause::rendezvous_failure, message,
                fmt::format("The name {} does not resolve here: give its full name or its address. In "
                            "Kubernetes a pod has a name only while it runs, through a headless Service.",
                            cluster.host)};
      }
      return {Cause::rendezvous_failure, message,
              fmt::format("Check that safelaunch runs there{}, and that no firewall blocks the port.",
                          cluster.fixed
                              ? " with --node-rank 0"
                              : " (with --rdzv-conf is_host=1, if that address is not the machine's own)")};
    }
    case evicted:
      return {Cause::node_lost, "this node was given up for lost by the others" + reason,
              "It was frozen or cut off for too long. The job's own verdict is on the other nodes."};
    default:
      return {Cause::node_lost, fmt::format("this node lost {}{}", store, reason),
              "Either that is down, or this node is cut off from it. Its ranks were stopped, since the other "
              "nodes "
              "may go on without them."};
  }
}

}  // namespace

OwnCase make_own_case(const StoreLink& link, const cluster::Rules& rules, int round, AttemptResult own,
                      std::optional<int> outside_signal) {
  using Kind = coordination::Loss::Kind;
  const auto& cluster = rules.cluster;
  const auto refusal = link.board.refusals.find(link.id());
  const bool is_misfit = refusal != link.board.refusals.end();
  OwnCase made{.result = std::move(own),
               .circumstances = {.may_relaunch = !is_misfit && link.loss->kind != Kind::refused,
                                 .enough_nodes_left = false}};
  auto& evidence = made.result.evidence;
  made.result.failed = !outside_signal;
  evidence.stop_signal = outside_signal;
  if (is_misfit) {
    evidence.launch_failure = {model::Cause::rendezvous_failure, refusal->second.reason,
                               refusal->second.advice};
  }
  if (is_misfit || outside_signal) return made;

  if (const auto server = lost_server(link, round)) {
    evidence = evidence_without_server(*server, std::move(evidence), made.result.started, cluster.patience);
    made.first_of_the_rest = server->own_node == (server->node == 0 ? 1 : 0);
    if (server->silent && cluster.least_nodes < cluster.most_nodes) {
      made.caveat =
          "If it is this node that is cut off, the others may go on without it, and theirs is the job's "
          "verdict.";
    }
    return made;
  }
  evidence.launch_failure = explain_store_loss(*link.loss, cluster, rules.node_names);
  if (cluster.fixed && cluster.node_rank != 0 && !rules.node_names.empty() && !link.admission &&
      link.loss->kind == Kind::unreachable) {
    made.circumstances.absent_node = rules.node_names.front();
    made.stands_in_for_first = cluster.node_rank == 1;
  }
  return made;
}

}  // namespace safelaunch::supervisor
