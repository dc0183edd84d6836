#include <fmt/format.h>

#include <algorithm>

#include "remedies.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::policy {
namespace {

constexpr int64_t largest_count = 1'000'000;

/// The largest batch, at most half of `batch`, that divides `samples`; 0 if `batch` is 1.
int64_t next_batch(int64_t batch, int64_t samples) {
  int64_t smaller = batch / 2;
  while (smaller > 1 && samples % smaller != 0) --smaller;
  return smaller;
}

const Framework* framework_of(const Situation& situation) {
  const auto& script = situation.facts.script;
  for (const auto& framework : situation.policy.recipes.frameworks) {
    const bool applies = (framework.when.empty() && framework.command.empty()) ||
                         script.any_enabled(framework.when) ||
                         (!framework.command.empty() && command_matches(situation.facts, framework.command));
    const auto* global = script.given(framework.global_batch);
    // As a flag, train_batch_size is commonly the batch of one device.
    const bool derives_batch = global != nullptr && !global->spelling.starts_with('-') &&
                               script.given(framework.accumulation) != nullptr;
    if (applies && (script.find(framework.batch) != nullptr || derives_batch)) return &framework;
  }
  return nullptr;
}

/// One step down for one framework.
class BatchShrinker {
 public:
  BatchShrinker(const Situation& situation, const Framework& framework)
      : situation_(situation),
        script_(situation.facts.script),
        framework_(framework),
        batch_(script_.find(framework.batch)),
        accumulation_(script_.find(framework.accumulation)),
        global_(script_.any_enabled(framework.global_batch) ? script_.find(framework.global_batch)
                                                            : nullptr) {}

  [[nodiscard]] Proposal propose() const {
    for (const auto* setting : {batch_, accumulation_}) {
      if (setting == nullptr) continue;
      if (auto obstacle = situation_.obstacle_to_changing(*setting); !obstacle.empty())
        return Obstacle{obstacle};
      if (!count(setting) && (setting == batch_ || setting->enabled())) {
        return Obstacle{fmt::format("{} is \"{}\", not a number from 1 to {}", script_.describe(*setting),
                                    util::printable(setting->value, 40), largest_count)};
      }
    }
    if (batch_ == nullptr) return with_derived_batch();
    if (global_ != nullptr && script_.given(framework_.accumulation) == nullptr)
      return with_derived_accumulation();
    if (const auto accumulation = current_accumulation()) return with_accumulation(*accumulation);
    if (situation_.policy.allow_smaller_global_batch) return with_smaller_global_batch();
    return Obstacle{
        fmt::format("lowering {} would shrink the global batch, since no setting for gradient accumulation "
                    "is known: name "
                    "it with --accum-arg, or set batch.allow_smaller_global in a policy",
                    script_.describe(*batch_))};
  }

 private:
  [[nodiscard]] std::optional<int64_t> count(const Setting* setting) const {
    if (setting == nullptr) return std::nullopt;
    const auto number = util::parse_number<int64_t>(situation_.value_of(*setting));
    return number && *number >= 1 && *number <= largest_count ? number : std::nullopt;
  }

  [[nodiscard]] std::optional<int64_t> current_accumulation() const {
    const auto& adjusted = situation_.last().adjustments.batch;
    if (adjusted) return adjusted->accumulation;
    if (const auto given = count(accumulation_)) return given;
    // The script's own parser knows better than a recipe whether the flag exists.
    const bool takes_it = accumulation_ != nullptr ||
                          (framework_.default_accumulation && script_.parsed({batch_->name}) == nullptr);
    if (!takes_it) return std::nullopt;
    return situation_.facts.trainer ? situation_.facts.trainer->accumulation
                                    : framework_.default_accumulation;
  }

  /// `total` shared among the ranks; nothing if it does not come out even.
  [[nodiscard]] std::optional<int64_t> per_rank(std::optional<int64_t> total, int64_t divisor = 1) const {
    const int64_t parts = situation_.facts.world_size * divisor;
    return total && parts > 0 && *total % parts == 0 ? std::optional(*total / parts) : std::nullopt;
  }

  [[nodiscard]] Proposal with_accumulation(int64_t accumulation) const {
    const int64_t batch = *count(batch_);
    const int64_t steps =
        framework_.accumulation_spans_ranks ? per_rank(accumulation).value_or(1) : accumulation;
    const int64_t smaller = next_batch(batch, batch * steps);
    if (auto obstacle = obstacle_to(batch, smaller); !obstacle.empty()) return Obstacle{obstacle};
    const int64_t raised = batch * accumulation / smaller;
    Remedy remedy = begin({smaller, raised}, fmt::format("with batch {} x accumulation {} (was {} x {})",
                                                         smaller, raised, batch, accumulation));
    const bool parser_has_it = script_.parsed(framework_.accumulation) != nullptr;
    const bool may_add = script_.given(framework_.accumulation) == nullptr ||
                         (batch_->on_command_line() && (parser_has_it || framework_.default_accumulation));
    remedy.assign(accumulation_ != nullptr ? accumulation_->spelling : framework_.accumulation.front(),
                  std::to_string(accumulation), raised, may_add ? batch_->name : "");
    mirror(remedy, framework_.accumulation_mirrors, accumulation, raised);
    return remedy;
  }

  [[nodiscard]] Proposal with_derived_accumulation() const {
    const int64_t batch = *count(batch_);
    // Model parallelism only multiplies the true number of steps, so a divisor of this one is safe.
    const int64_t smaller = next_batch(batch, batch * per_rank(count(global_), batch).value_or(1));
    if (auto obstacle = obstacle_to(batch, smaller); !obstacle.empty()) return Obstacle{obstacle};
    return begin({smaller}, fmt::format("with micro batch {} (was {}; {} stays {})", smaller, batch,
                                        global_->spelling, global_->value));
  }

  [[nodiscard]] Proposal with_derived_batch() const {
    const auto accumulation = count(accumulation_);
    const auto batch = accumulation ? per_rank(count(global_), *accumulation) : std::nullopt;
    if (!batch) return Obstacle{"the batch size follows from the global batch in a way that is not known"};
    const int64_t smaller = next_batch(*batch, *batch * *accumulation);
    if (auto obstacle = obstacle_to(*batch, smaller); !obstacle.empty()) return Obstacle{obstacle};
    const int64_t raised = *batch * *accumulation / smaller;
    Remedy remedy = begin({smaller, raised}, fmt::format("with batch {} x accumulation {} (was {} x {})",
                                                         smaller, raised, *batch, *accumulation));
    remedy.assign(accumulation_->spelling, std::to_string(*accumulation), raised);
    return remedy;
  }

  [[nodiscard]] Proposal with_smaller_global_batch() const {
    const int64_t batch = *count(batch_);
    if (auto obstacle = obstacle_to(batch, batch / 2); !obstacle.empty()) return Obstacle{obstacle};
    return begin(
        {.batch = batch / 2, .global_batch_kept = false},
        fmt::format("with batch {} (was {}), which makes the global batch smaller", batch / 2, batch));
  }

  [[nodiscard]] std::string obstacle_to(int64_t batch, int64_t smaller) const {
    if (auto veto = situation_.veto("smaller-batch", smaller); !veto.empty()) return veto;
    if (batch == 1) return "the batch size is already 1";
    if (smaller >= situation_.policy.smallest_batch) return "";
    return fmt::format("the next batch size, {}, is below the policy's smallest of {}", smaller,
                       situation_.policy.smallest_batch);
  }

  [[nodiscard]] Remedy begin(const BatchSize& size, std::string summary) const {
    Remedy remedy(situation_, name_of(ActionKind::smaller_batch));
    remedy.next.batch = size;
    remedy.change.summary = std::move(summary);
    if (batch_ != nullptr) {
      remedy.assign(batch_->spelling, situation_.value_of(*batch_), size.batch);
      mirror(remedy, framework_.batch_mirrors, *count(batch_), size.batch);
    }
    return remedy;
  }

  void mirror(Remedy& remedy, const Names& names, int64_t before, int64_t after) const {
    for (const auto& name : names) {
      const auto* setting = script_.given({name});
      if (setting != nullptr && setting != batch_ && setting != accumulation_ && count(setting) == before) {
        remedy.assign(setting->spelling, std::to_string(before), after);
      }
    }
  }

  const Situation& situation_;
  const Script& script_;
  const Framework& framework_;
  const Setting* batch_;
  const Setting* accumulation_;
  const Setting* global_;
};

}  // namespace

Proposal smaller_batch(const Situation& situation) {
  if (const auto* framework = framework_of(situation)) return BatchShrinker(situation, *framework).propose();
  for (const auto& file : situation.facts.script.configs()) {
    if (!file.problem.empty())
      return Obstacle{
          fmt::format("no batch size was found, and {} could not be read: {}", file.path, file.problem)};
  }
  return Obstacle{
      "no batch size was found in the command or its config files: name the script's flag with --batch-arg"};
}

Proposal fewer_workers(const Situation& situation) {
  Names names;
  for (const auto& framework : situation.policy.recipes.frameworks) {
    std::ranges::copy(framework.workers, std::back_inserter(names));
  }
  const auto* setting = situation.facts.script.find(names);
  const auto workers =
      setting != nullptr ? util::parse_number<int64_t>(situation.value_of(*setting)) : std::nullopt;
  if (!workers || *workers < 0) return Obstacle{"no known flag sets the number of DataLoader workers"};
  if (*workers == 0) return Obstacle{"there are no DataLoader workers left to remove"};
  if (auto obstacle = situation.obstacle_to_changing(*setting); !obstacle.empty()) return Obstacle{obstacle};
  if (auto veto = situation.veto("no-workers"); *workers == 1 && !veto.empty()) return Obstacle{veto};
  Remedy remedy(situation, name_of(ActionKind::fewer_workers));
  remedy.next.workers = *workers / 2;
  remedy.assign(setting->spelling, std::to_string(*workers), *workers / 2);
  remedy.change.summary = fmt::format("with {} {} (was {})", setting->spelling, *workers / 2, *workers);
  return remedy;
}

}  // namespace safelaunch::policy
