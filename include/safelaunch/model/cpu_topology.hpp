#pragma once

#include <vector>

namespace safelaunch::model {

/// One logical CPU that this process may run on. The other members number the things that it is a part of.
struct Cpu {
  int id = 0;
  int core = 0;
  int last_level_cache = 0;
  int numa_node = 0;
  int socket = 0;
};

using CpuTopology = std::vector<Cpu>;

}  // namespace safelaunch::model
