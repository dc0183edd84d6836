#pragma once

#include <string_view>
#include <vector>

#include "safelaunch/logs/signatures.hpp"
#include "traceback.hpp"

namespace safelaunch::logs {

struct Match {
  const Signature* signature;
  /// Of its keyword.
  size_t offset;
  Pattern::Groups groups;
  /// Words of recovery stand near it.
  bool recovered = false;
};

/// For each role the first signature that fits, and every fact, by offset. `exception` is the traceback
/// whose message `text` is, if any.
std::vector<Match> match_signatures(const Signatures& signatures, std::string_view text,
                                    const Traceback* exception);

/// The finding with its signature's words filled in, less what only its place in the log can tell.
model::Finding finding_of(const Match& match, std::string_view text);

/// Takes the groups that name a process out of `groups`.
model::Speaker take_speaker(Pattern::Groups& groups);

}  // namespace safelaunch::logs
