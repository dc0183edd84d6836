#include "safelaunch/diagnosis/gpu_findings.hpp"

#include <gmock/gmock.h>

#include "../../fake_gpu/inventories.hpp"
#include "safelaunch/model/gpu_history.hpp"

namespace safelaunch::diagnosis {
namespace {

/// Ranks 0 and 1, pids 100 and 101, on physical GPUs 1 and 2 of four. Rank 0 fails after 1000 s.
class GpuFindings : public testing::Test {
 protected:
  using Cause = model::Cause;
  using Owner = model::GpuProcess::Owner;

  GpuFindings() {
    evidence.gpus = fake::job_on({1, 2});
    for (int rank = 0; rank < 2; ++rank)
      evidence.ranks.push_back({.rank = rank, .local_rank = rank, .pid = 100 + rank});
  }

  void read(const model::GpuInventory& reading, double time, const std::vector<model::XidEvent>& xids = {}) {
    model::record_reading(*evidence.gpus, reading, xids, util::Seconds(time), time > 1000);
  }

  void run(Owner seen_as = Owner::job) {
    read(idle, 1);
    busy = idle;
    for (int rank = 0; rank < 2; ++rank) fake::occupy(busy, rank + 1, 100 + rank, 3 * fake::gib, seen_as);
    read(busy, 5);
  }

  model::Diagnosis after(Cause cause) {
    model::Diagnosis diagnosis{
        .cause = cause, .rank = 0, .time = util::Seconds(1000), .culprits = {0}, .victims = {1}};
    add_gpu_findings(evidence, diagnosis);
    return diagnosis;
  }

  std::string details_after(Cause cause) { return testing::PrintToString(after(cause).details); }

  model::Evidence evidence;
  model::GpuInventory idle = fake::gpus(4);
  model::GpuInventory busy;
};

TEST_F(GpuFindings, AHardwareXidMovesTheBlameToTheRankOnThatGpu) {
  run();
  read(idle, 1001, {{2, 48}, {2, 45}});
  const auto diagnosis = after(Cause::nccl_error);
  EXPECT_EQ(diagnosis.cause, Cause::gpu_hardware);
  EXPECT_EQ(diagnosis.culprits, std::vector{1});
  EXPECT_EQ(diagnosis.victims, std::vector{0});
  EXPECT_EQ(diagnosis.gpu, "cuda:1 (physical GPU 2)");
}

TEST_F(GpuFindings, AnApplicationsXidClearsTheHardware) {
  run();
  read(idle, 1001, {{1, 31}});
  EXPECT_EQ(after(Cause::cuda_illegal_access).cause, Cause::cuda_illegal_access);
  EXPECT_THAT(details_after(Cause::cuda_illegal_access), testing::HasSubstr("not from faulty hardware"));
}

TEST_F(GpuFindings, AFaultThatCannotHaveCausedTheFailureChangesNothing) {
  run();
  read(busy, 20, {{1, 94}});
  read(idle, 1001, {{3, 79}});
  for (const auto cause : {Cause::segfault, Cause::nccl_error, Cause::python_exception})
    EXPECT_EQ(after(cause).cause, cause);
  EXPECT_THAT(details_after(Cause::segfault), testing::HasSubstr("Xid 94"));
  EXPECT_THAT(details_after(Cause::segfault), testing::Not(testing::HasSubstr("Xid 79")));
}

TEST_F(GpuFindings, AJobThatNeverUsedTheGpuIsNotItsVictim) {
  read(idle, 1);
  read(idle, 1001, {{1, 48}});
  EXPECT_EQ(after(Cause::segfault).cause, Cause::segfault);
  EXPECT_EQ(after(Cause::hang).cause, Cause::hang);
}

TEST_F(GpuFindings, OnlyNewEccErrorsCount) {
  idle.gpus[1].uncorrected_ecc_errors = 4;
  run();
  read(idle, 1001);
  EXPECT_EQ(after(Cause::abort).cause, Cause::abort);
  idle.gpus[1].uncorrected_ecc_errors = 5;
  read(idle, 1002);
  EXPECT_EQ(after(Cause::abort).cause, Cause::gpu_hardware);
}

TEST_F(GpuFindings, InAContainerOnlyWhatOutlastsTheJobIsANeighbour) {
  fake::occupy(idle, 1, 9000, 20 * fake::gib, Owner::unknown);
  run(Owner::unknown);
  EXPECT_EQ(details_after(Cause::gpu_oom), "{}");
  read(busy, 1001);  // The driver still lists the job's own processes.
  EXPECT_THAT(details_after(Cause::gpu_oom),
              testing::HasSubstr("held 20 GiB of the 24 GiB on cuda:0 (physical GPU 1): pid 9000"));
}

TEST_F(GpuFindings, ANeighbourOnAnotherRanksGpuIsNoExcuse) {
  fake::occupy(idle, 2, 9000, 20 * fake::gib, Owner::other);
  run();
  read(idle, 1001);
  EXPECT_EQ(details_after(Cause::gpu_oom), "{}");
}

TEST_F(GpuFindings, AHangNamesTheGpuThatSatIdleBeforeTheStop) {
  run();
  EXPECT_EQ(details_after(Cause::hang), "{}");
  busy.gpus[2].utilization_percent = 100;
  read(busy, 900);
  evidence.ranks[0].stopped_by_us = util::Seconds(950);
  read(idle, 960);
  EXPECT_THAT(details_after(Cause::hang), testing::HasSubstr("cuda:0 (physical GPU 1) sat idle"));
}

TEST_F(GpuFindings, ALongRunKeepsBoundedHistoryAndTheXidThatMatters) {
  for (int second = 0; second < 1000; ++second) read(idle, second, {{1, 13}, {1, 45}});
  read(idle, 1000, {{1, 79}});
  EXPECT_LE(evidence.gpus->samples.size(), model::most_gpu_samples);
  EXPECT_EQ(evidence.gpus->samples.front().time.count(), 0);
  EXPECT_EQ(evidence.gpus->samples.back().time.count(), 1000);
  EXPECT_EQ(after(Cause::nccl_error).cause, Cause::gpu_hardware);
}

}  // namespace
}  // namespace safelaunch::diagnosis
