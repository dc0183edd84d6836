#include "safelaunch/policy/attempt_summary.hpp"

#include <algorithm>

namespace safelaunch::policy {

std::vector<int> culprit_statuses(const model::Evidence& evidence, const model::Diagnosis& diagnosis) {
  std::vector<int> statuses;
  for (const auto& rank : evidence.ranks) {
    if (!rank.exit || rank.exit->ok()) continue;
    const bool named = rank.rank && std::ranges::count(diagnosis.culprits, *rank.rank) > 0;
    const bool may_be_one = (!rank.rank || diagnosis.culprits.empty()) && !rank.stopped_by_us;
    if (named || may_be_one) statuses.push_back(rank.exit->shell_status());
  }
  return statuses;
}

util::Seconds healthy_time(const model::Evidence& evidence, const model::Diagnosis& diagnosis,
                           std::optional<util::Seconds> hang_timeout) {
  util::Seconds ran{0};
  for (const auto& rank : evidence.ranks)
    ran = std::max(ran, rank.stopped_by_us.value_or(rank.ended.value_or(ran)));
  if (diagnosis.cause == model::Cause::hang && hang_timeout) ran -= std::min(ran, *hang_timeout);
  return std::min(ran, diagnosis.time.value_or(ran));
}

}  // namespace safelaunch::policy
