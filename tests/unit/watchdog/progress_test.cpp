#include "safelaunch/watchdog/progress.hpp"

#include <gtest/gtest.h>

#include <functional>

namespace safelaunch::watchdog {
namespace {

using util::Seconds;

/// How long the job has been quiet after five minutes in which `activity` gives one process's counters.
double quiet_after(const std::function<Activity(double)>& activity, Said said = Said::nothing) {
  Progress progress(Seconds(30));
  for (int time = 10; time <= 300; time += 10) progress.observe({Seconds(time), {activity(time)}, said});
  return progress.quiet_for().count();
}

}  // namespace

TEST(Progress, WorkCountsAndSpinningDoesNot) {
  EXPECT_EQ(quiet_after([](double t) { return Activity{.cpu_seconds = t / 10}; }), 0);
  EXPECT_EQ(quiet_after([](double) { return Activity{.gpu_busy = true}; }), 0);
  EXPECT_EQ(
      quiet_after([](double t) { return Activity{.cpu_seconds = t, .waiting = true, .gpu_busy = true}; }),
      300);
}

TEST(Progress, WorkThatWasTakenForSpinningCountsOnceThatIsCorrected) {
  EXPECT_EQ(
      quiet_after([](double t) { return Activity{.cpu_seconds = std::min(t, 290.0), .waiting = t < 300}; }),
      0);
}

TEST(Progress, ASlowDownloadCountsEvenWhileWaiting) {
  EXPECT_EQ(quiet_after([](double t) {
              return Activity{.bytes_written = static_cast<uint64_t>(t * 5000), .waiting = true};
            }),
            0);
}

TEST(Progress, AMetricsLoggersBurstsDoNotCount) {
  const auto logger = [](double t) {
    const auto bursts = static_cast<uint64_t>(t / 30);
    return Activity{.cpu_seconds = 0.6 * static_cast<double>(bursts), .bytes_written = 25000 * bursts};
  };
  EXPECT_EQ(quiet_after(logger), 300);
}

TEST(Progress, WorkThatBeginsJustBeforeTheDeadlineCounts) {
  EXPECT_EQ(quiet_after([](double t) { return Activity{.cpu_seconds = t < 300 ? 0.0 : 5.0}; }), 0);
}

TEST(Progress, ARepeatedLineCountsOnlyWhileNobodyWaits) {
  EXPECT_EQ(quiet_after([](double) { return Activity{}; }, Said::again), 0);
  EXPECT_EQ(quiet_after([](double) { return Activity{.waiting = true}; }, Said::again), 300);
}

TEST(Progress, BeingSuspendedOrBlindIsNoHang) {
  Progress progress(Seconds(30));
  progress.observe({Seconds(7200), {Activity{}}});
  EXPECT_EQ(progress.quiet_for(), Seconds(30));
  EXPECT_TRUE(progress.observe({Seconds(7210), {}}));
}

TEST(Chatter, TellsNewsFromWaitingAndRepeats) {
  Chatter chatter;
  EXPECT_EQ(chatter.feed("12:00:01,250 step 1\n"), Said::news);
  EXPECT_EQ(chatter.feed("12:00:09,100 step 1\n"), Said::again);
  EXPECT_EQ(chatter.feed("Still WAITING after 20 s\n\n"), Said::nothing);
  EXPECT_EQ(chatter.feed("step 2 loss 0.3 waiting 0.1 s\n"), Said::news);
  EXPECT_EQ(chatter.feed("800 tokens, Running: 4, Waiting: 6\n"), Said::again);
  EXPECT_EQ(chatter.feed("800 tokens, Running: 4, Waiting: 6\n"), Said::nothing);
  EXPECT_EQ(chatter.feed("\r10%\r20% [00:01]"), Said::news);
  EXPECT_FALSE(chatter.ends_in_prompt());
  chatter.feed("\nOverwrite? [y/N] ");
  EXPECT_TRUE(chatter.ends_in_prompt());
}

}  // namespace safelaunch::watchdog
