#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "safelaunch/plan/options.hpp"

namespace safelaunch::launcher {

/// Where a value came from. A later one beats an earlier one.
enum class Source { none, scheduler, pet_variable, own_variable, flag };

/// Options as they were given, before those that bear on each other are reconciled.
struct Given {
  plan::Options options;
  Source wrap = Source::none;
  Source nproc = Source::none;
  Source nnodes = Source::none;
  bool module = false;
  bool no_python = false;
  bool run_path = false;
  bool standalone = false;
  int least_nodes = 1;
  int most_nodes = 1;
  std::optional<int> node_rank;
  std::string backend = "static";
  std::string endpoint;
  std::string rdzv_id = plan::default_run_id;
  std::map<std::string, std::string> rdzv_conf;
  std::string master_addr = "127.0.0.1";
  std::optional<uint16_t> master_port;
  std::string local_addr;
  std::string start_method = "spawn";
  /// The flags that were given and only bear on ranks that we start ourselves.
  std::vector<std::string> rank_flags;
};

struct Value {
  std::string text;
  Source source = Source::flag;
};

struct OptionSpec {
  enum Trait : unsigned {
    torchrun = 1U << 0U,        ///< takes underscores and prefixes too
    pet = 1U << 1U,             ///< has a PET_* variable
    main_help = 1U << 2U,       ///< is listed by --help
    only_for_ranks = 1U << 3U,  ///< means nothing to a wrapped command
    repeats = 1U << 8U,         ///< each use of the flag counts, and not only the last
  };

  /// With hyphens, without the leading two.
  std::string name;
  /// Empty for a switch.
  std::string value_name;
  unsigned traits = 0;
  std::string help;
  /// Throws util::UsageError with what was expected.
  std::function<void(Given&, const Value&)> apply;
  char letter = 0;

  [[nodiscard]] bool is(Trait trait) const { return (traits & trait) != 0; }
};

const std::vector<OptionSpec>& option_table();

}  // namespace safelaunch::launcher
