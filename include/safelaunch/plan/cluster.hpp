#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "safelaunch/util/units.hpp"

namespace safelaunch::plan {

constexpr int most_nodes = 4096;
/// torchrun's default for --rdzv-id.
constexpr auto default_run_id = "none";

/// How long launchers wait for each other.
struct Patience {
  /// For the least number of nodes.
  util::Seconds join{600};
  /// For more nodes, once the least number is there.
  util::Seconds last_call{30};
  /// For a node that says nothing.
  util::Seconds silence{60};
  /// For a node whose connection has closed.
  util::Seconds reconnect{3};
};

struct EtcdAccess {
  bool tls = false;
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;
  std::string prefix = "/safelaunch";
};

/// How the launchers of a job of several nodes find each other.
struct Cluster {
  int least_nodes = 1;
  int most_nodes = 1;
  /// From --node-rank or the scheduler.
  std::optional<int> node_rank;
  /// torchrun's static backend: node 0 is at `host`, and every node has a rank.
  bool fixed = true;
  /// "host:port". Only etcd has several.
  std::vector<std::string> endpoints;
  /// The first endpoint.
  std::string host;
  uint16_t port = 0;
  /// Whether this launcher serves the embedded store. Absent leaves it to the address.
  std::optional<bool> is_host;
  std::optional<EtcdAccess> etcd;
  /// Where the others reach this node. Empty leaves it to the route to the store.
  std::string local_address;
  Patience patience;
};

/// Where a node's ranks stand in the job. A job of one node has the defaults.
struct Placement {
  int node = 0;
  int nodes = 1;
  int first_rank = 0;
  /// 0 is this node's count.
  int world_size = 0;
  /// Empty is the one in the options.
  std::string master_address;
  /// The ranks on nodes with another --role: those before this node's, and all of them.
  int other_roles_before = 0;
  int other_roles = 0;
};

}  // namespace safelaunch::plan
