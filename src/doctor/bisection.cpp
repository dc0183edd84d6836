#include "safelaunch/doctor/bisection.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <span>

#include "safelaunch/util/text.hpp"

namespace safelaunch::doctor {
namespace {

struct TransportSwitch {
  const char* name;
  const char* value;
  const char* cost;
};

/// Cheapest first.
constexpr std::array<TransportSwitch, 5> transport_switches{{
    {"NCCL_CUMEM_HOST_ENABLE", "0", "NCCL needs more of /dev/shm"},
    {"NCCL_CUMEM_ENABLE", "0", "NVLink between nodes is not used"},
    {"NCCL_NVLS_ENABLE", "0", "NVSwitch does not take over reductions"},
    {"NCCL_SHM_DISABLE", "1", "GPUs with no direct path talk through the network stack, which is slower"},
    {"NCCL_P2P_DISABLE", "1", "GPUs talk through host memory, which is slower"},
}};

/// A trial that fails may cost a whole timeout, so the search leans towards trials that pass.
class Bisector {
 public:
  Bisector(const std::vector<size_t>& gpus, const model::Environment& settings, const TrialRunner& run)
      : gpus_(gpus), run_(run) {
    for (const TransportSwitch& candidate : transport_switches) {
      if (model::lookup(settings, candidate.name) != candidate.value) untried_.push_back(candidate);
    }
  }

  Bisection search() {
    using enum Bisection::Result;
    if (passes({gpus_})) return {intermittent, {}, trial_count()};
    auto cure = fewest_switches();
    if (!cure) cure = most_gpus();
    if (!cure) cure = one_switch();  // All of them together may break what one of them mends.
    if (cure) return {cured, *cure, trial_count()};
    return {out_of_time_ ? out_of_time : incurable, {}, trial_count()};
  }

 private:
  [[nodiscard]] int trial_count() const { return static_cast<int>(outcomes_.size()); }

  bool passes(const Trial& trial) {
    const auto known = std::ranges::find(outcomes_, trial, &std::pair<Trial, bool>::first);
    if (known != outcomes_.end()) return known->second;
    const auto outcome = out_of_time_ ? std::nullopt : run_(trial);
    out_of_time_ = !outcome;
    if (outcome) outcomes_.emplace_back(trial, *outcome);
    return outcome.value_or(false);
  }

  std::optional<Trial> one_switch() {
    for (const TransportSwitch& candidate : untried_) {
      if (Trial trial{gpus_, {{candidate.name, candidate.value}}}; passes(trial)) return trial;
    }
    return std::nullopt;
  }

  std::optional<Trial> fewest_switches() {
    Trial cure{gpus_};
    for (const TransportSwitch& candidate : untried_) cure.switches[candidate.name] = candidate.value;
    if (!passes(cure)) return std::nullopt;
    for (const TransportSwitch& candidate : std::views::reverse(untried_)) {
      Trial smaller = cure;
      smaller.switches.erase(candidate.name);
      if (passes(smaller)) cure = std::move(smaller);
    }
    return cure.switches.size() > 1 ? one_switch().value_or(cure) : cure;
  }

  /// Starts from a pair, as one GPU alone passes without using any transport.
  std::optional<Trial> most_gpus() {
    for (Trial& sound : starting_pairs()) {
      if (!passes(sound)) continue;
      std::vector<size_t> rest = gpus_;
      for (const size_t gpu : sound.gpus) std::erase(rest, gpu);
      add_those_that_pass(sound, rest);
      return sound;
    }
    return std::nullopt;
  }

  /// Up to two bad GPUs leave a sound pair among three separate pairs, or among all pairs of the first four.
  [[nodiscard]] std::vector<Trial> starting_pairs() const {
    std::vector<Trial> pairs;
    for (size_t first = 0; first + 1 < gpus_.size(); first += 2)
      pairs.push_back({{gpus_[first], gpus_[first + 1]}});
    for (size_t second = 1; second < std::min<size_t>(gpus_.size(), 4); ++second) {
      for (size_t first = 0; first < second; ++first) pairs.push_back({{gpus_[first], gpus_[second]}});
    }
    return pairs;
  }

  void add_those_that_pass(Trial& sound, std::span<const size_t> group) {
    Trial larger = sound;
    larger.gpus.insert(larger.gpus.end(), group.begin(), group.end());
    std::ranges::sort(larger.gpus);
    if (passes(larger)) {
      sound = std::move(larger);
    } else if (group.size() > 1) {
      add_those_that_pass(sound, group.first(group.size() / 2));
      add_those_that_pass(sound, group.subspan(group.size() / 2));
    }
  }

  const std::vector<size_t>& gpus_;
  const TrialRunner& run_;
  std::vector<TransportSwitch> untried_;
  std::vector<std::pair<Trial, bool>> outcomes_;
  bool out_of_time_ = false;
};

}  // namespace

Bisection bisect(const std::vector<size_t>& gpus, const model::Environment& settings,
                 const TrialRunner& run) {
  return Bisector(gpus, settings, run).search();
}

std::string format_switches(const model::Environment& switches) {
  std::vector<std::string> words;
  for (const auto& [name, value] : switches) words.push_back(util::join({name, value}, "="));
  return util::join(words, " ");
}

std::string cost_of_switches(const model::Environment& switches) {
  std::vector<std::string> costs;
  for (const TransportSwitch& candidate : transport_switches) {
    if (switches.contains(candidate.name)) costs.emplace_back(candidate.cost);
  }
  return util::join(costs, "; ");
}

}  // namespace safelaunch::doctor
