#include "safelaunch/host/readings.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "safelaunch/host/watch.hpp"

namespace safelaunch::host {
namespace {

namespace fs = std::filesystem;

class FakeMachine : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = fs::temp_directory_path() / "safelaunch-host-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    root = name;
  }
  void TearDown() override { fs::remove_all(root); }

  void put(const fs::path& file, std::string_view text, std::ios::openmode mode = std::ios::out) const {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file, mode) << text;
  }

  fs::path root;
};

TEST_F(FakeMachine, CgroupV2TakesTheTightestLimitAboveUs) {
  put("proc/self/cgroup", "0::/job/step\n");
  put("sys/fs/cgroup/job/step/memory.max", "max\n");
  put("sys/fs/cgroup/job/step/memory.events", "oom 9\noom_kill 2\n");
  put("sys/fs/cgroup/job/memory.max", "1000\n");
  put("sys/fs/cgroup/job/memory.current", "900\n");
  put("sys/fs/cgroup/job/memory.stat", "anon 600\ninactive_file 200\nactive_file 100\n");
  put("sys/fs/cgroup/job/pids.max", "64\n");
  const auto cgroup = read_cgroup(root).value();
  EXPECT_EQ(cgroup.version, 2);
  EXPECT_EQ(cgroup.memory_limit_bytes, 1000U);
  EXPECT_EQ(cgroup.memory_used_bytes, 600U);
  EXPECT_EQ(cgroup.oom_kills, 2U);
  EXPECT_EQ(cgroup.task_limit, 64U);
}

TEST_F(FakeMachine, CgroupV1InAContainerThatSeesItsHostsPath) {
  put("proc/self/cgroup", "4:memory:/docker/abc\n0::/\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  put("sys/fs/cgroup/memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 5\n");
  const auto cgroup = read_cgroup(root).value();
  EXPECT_EQ(cgroup.version, 1);
  EXPECT_EQ(cgroup.memory_limit_bytes, std::nullopt);
  EXPECT_EQ(cgroup.oom_kills, 5U);
}

TEST_F(FakeMachine, MemoryAndLimits) {
  put("proc/meminfo", "MemTotal:       16 kB\nMemFree: 1 kB\nMemAvailable:    4 kB\n");
  put("proc/self/limits",
      "Max open files            1024      4096     files\nMax address space   unlimited  unlimited  "
      "bytes\n");
  EXPECT_EQ(read_memory(root)->available_bytes, 4096U);
  EXPECT_EQ(read_limits(root).open_files, 1024U);
  EXPECT_EQ(read_limits(root).open_files_hard, 4096U);
  EXPECT_EQ(read_limits(root).address_space_bytes, std::nullopt);
}

TEST_F(FakeMachine, WhatCannotBeReadIsAbsent) {
  const auto evidence = Watch(root).finish({"/nowhere"});
  EXPECT_FALSE(evidence.memory || evidence.cgroup || evidence.shared_memory);
  EXPECT_TRUE(evidence.disks.empty());
}

TEST_F(FakeMachine, AWatchCountsOnlyWhatHappenedDuringIt) {
  put("proc/self/cgroup", "0::/\n");
  put("sys/fs/cgroup/memory.events", "oom_kill 7\n");
  put("dev/kmsg", "3,1,1,-;Killed process 1 (old)\n");
  Watch watch(root);
  put("sys/fs/cgroup/memory.events", "oom_kill 8\n");
  put("dev/kmsg", "6,2,2,-;eth0: link up\n3,3,3,-;Killed process 2 (new)\n SUBSYSTEM=x\n", std::ios::app);
  const auto evidence = watch.finish({});
  EXPECT_EQ(evidence.oom_kills, 1U);
  EXPECT_THAT(evidence.kernel_lines, testing::ElementsAre("Killed process 2 (new)"));
}

TEST(RealMachine, HasMemoryAndSpace) {
  EXPECT_GT(read_memory("/").value().total_bytes, 0U);
  EXPECT_GT(read_space("/", fs::temp_directory_path()).value().total_bytes, 0U);
}

}  // namespace
}  // namespace safelaunch::host
