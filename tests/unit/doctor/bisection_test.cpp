#include "safelaunch/doctor/bisection.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

namespace safelaunch::doctor {
namespace {

using Result = Bisection::Result;

std::vector<size_t> first_gpus(size_t count) {
  std::vector<size_t> gpus(count);
  std::iota(gpus.begin(), gpus.end(), 0);
  return gpus;
}

bool uses(const Trial& trial, size_t gpu) { return std::ranges::count(trial.gpus, gpu) > 0; }

TEST(Bisection, FindsExactlyTheSwitchesThatAreNeeded) {
  const model::Environment all = {{"NCCL_CUMEM_ENABLE", "0"},
                                  {"NCCL_CUMEM_HOST_ENABLE", "0"},
                                  {"NCCL_NVLS_ENABLE", "0"},
                                  {"NCCL_P2P_DISABLE", "1"},
                                  {"NCCL_SHM_DISABLE", "1"}};
  for (unsigned subset = 1; subset < 32; ++subset) {
    model::Environment needed;
    unsigned bit = 0;
    for (const auto& setting : all) {
      if ((subset >> bit++ & 1U) != 0) needed.insert(setting);
    }
    const auto found = bisect(
        first_gpus(8), {}, [&](const Trial& trial) { return std::ranges::includes(trial.switches, needed); });
    EXPECT_EQ(found.result, Result::cured);
    EXPECT_EQ(found.cure, (Trial{first_gpus(8), needed}));
  }
}

TEST(Bisection, PrefersTheCheaperOfTwoCures) {
  const auto found = bisect(first_gpus(2), {}, [](const Trial& trial) {
    return trial.switches.contains("NCCL_P2P_DISABLE") || trial.switches.contains("NCCL_NVLS_ENABLE");
  });
  EXPECT_EQ(format_switches(found.cure.switches), "NCCL_NVLS_ENABLE=0");
}

TEST(Bisection, FindsASwitchThatOnlyWorksAlone) {
  const auto found = bisect(first_gpus(2), {}, [](const Trial& trial) {
    return trial.switches.contains("NCCL_P2P_DISABLE") && !trial.switches.contains("NCCL_SHM_DISABLE");
  });
  EXPECT_EQ(format_switches(found.cure.switches), "NCCL_P2P_DISABLE=1");
}

TEST(Bisection, DropsExactlyTheBadGpusWhereverTheyAre) {
  for (size_t count = 3; count <= 8; ++count) {
    for (size_t first = 0; first < count; ++first) {
      for (size_t second = first; second < count; ++second) {
        auto sound = first_gpus(count);
        std::erase(sound, first);
        std::erase(sound, second);
        if (sound.size() < 2) continue;
        const auto found = bisect(first_gpus(count), {}, [&](const Trial& trial) {
          EXPECT_GE(trial.gpus.size(), 2);
          return !uses(trial, first) && !uses(trial, second);
        });
        EXPECT_EQ(found.cure, Trial{sound}) << count << " GPUs, bad: " << first << " " << second;
        EXPECT_LE(found.trials, first == second ? 11 : 16);
      }
    }
  }
}

TEST(Bisection, DropsOneEndOfABadLink) {
  const auto found =
      bisect(first_gpus(4), {}, [](const Trial& trial) { return !uses(trial, 0) || !uses(trial, 3); });
  EXPECT_THAT(found.cure.gpus, testing::ElementsAre(0, 1, 2));
}

TEST(Bisection, CreditsNothingWhenTheFailureDoesNotRepeat) {
  EXPECT_EQ(bisect(first_gpus(4), {}, [](const Trial&) { return true; }).result, Result::intermittent);
}

TEST(Bisection, NeverRepeatsATrialOrTheUsersOwnSwitch) {
  std::vector<Trial> seen;
  const auto found = bisect(first_gpus(4), {{"NCCL_P2P_DISABLE", "1"}}, [&](const Trial& trial) {
    EXPECT_FALSE(trial.switches.contains("NCCL_P2P_DISABLE"));
    EXPECT_EQ(std::ranges::count(seen, trial), 0);
    seen.push_back(trial);
    return false;
  });
  EXPECT_EQ(found.result, Result::incurable);
  EXPECT_EQ(found.trials, std::ssize(seen));
}

TEST(Bisection, StopsWhenTimeRunsOut) {
  int asked = 0;
  const auto found = bisect(first_gpus(8), {},
                            [&](const Trial&) { return ++asked > 2 ? std::nullopt : std::optional(false); });
  EXPECT_EQ(found.result, Result::out_of_time);
  EXPECT_EQ(asked, 3);
}

}  // namespace
}  // namespace safelaunch::doctor
