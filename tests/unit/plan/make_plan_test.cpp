#include "safelaunch/plan/make_plan.hpp"

#include <gtest/gtest.h>

#include "safelaunch/plan/template.hpp"

namespace safelaunch::plan {

TEST(Template, FillsAsPythonsSafeSubstituteDoes) {
  EXPECT_EQ(fill_template("$n ${n}x $nx ${n $$n $ $1 $", {{"n", "3"}}), "3 3x $nx ${n $n $ $1 $");
  EXPECT_EQ(fill_template("$$n $n", {{"n", "3"}}, DoubleDollar::stays), "$$n 3");
}

TEST(MakePlan, TheWorkloadsVariablesBeatDefaults) {
  const auto plan = make_plan({}, {.command = {"a.py"}, .environment = {{"NCCL_DEBUG", "INFO"}}}, {}, {});
  EXPECT_EQ(plan.processes.at(0).environment.at("NCCL_DEBUG"), "INFO");
}

TEST(MakePlan, RankZeroServesAStoreThatNeedsTls) {
  EXPECT_TRUE(launcher_serves_store({.inherited = {{"TORCH_TCPSTORE_TLS_REQUIRE", "0"}}}));
  EXPECT_FALSE(launcher_serves_store({.inherited = {{"TORCH_TCPSTORE_TLS_PSK_FILE", "key"}}}));
}

}  // namespace safelaunch::plan
