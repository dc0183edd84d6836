#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "safelaunch/bundle/evidence_file.hpp"
#include "safelaunch/bundle/log_files.hpp"
#include "safelaunch/logs/scanner.hpp"

namespace safelaunch::bundle {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(EvidenceFile, KeepsWhatADiagnosisReads) {
  const logs::Signatures signatures;
  logs::Scanner scanner(signatures, {.name = "log"});
  scanner.feed("[rank3]: OSError: Cuda failure 'out of memory'\nsrun: error: gpu1: task 0: Killed\n",
               util::Seconds(1.5));
  model::Evidence evidence{.ranks = {{.rank = 3,
                                      .exit = model::Exit{.signal = 9},
                                      .probe = model::ProbeRecord{.exceptions = {{.type = "E"}}}}},
                           .logs = {scanner.finish()}};
  evidence.host = {.cgroup = model::CgroupReading{.oom_kills = 0}, .oom_kills = 2};

  const auto read = parse_evidence(evidence_json(evidence));
  EXPECT_EQ(read.logs, evidence.logs);
  EXPECT_EQ(read.ranks.at(0).exit, evidence.ranks[0].exit);
  EXPECT_EQ(read.ranks.at(0).probe->exceptions.at(0).type, "E");
  EXPECT_EQ(read.host->oom_kills, 2U);
  EXPECT_EQ(read.host->cgroup->oom_kills, 0U);
}

TEST(EvidenceFile, LeavesOutVariablesThatMayBeSecret) {
  const auto read =
      parse_evidence(evidence_json({.environment = {{"HF_TOKEN", "x"}, {"NCCL_DEBUG", "WARN"}}}));
  EXPECT_EQ(read.environment, (model::Environment{{"NCCL_DEBUG", "WARN"}}));
}

TEST(EvidenceFile, RefusesWhatItCannotRead) {
  EXPECT_THAT([] { parse_evidence(R"({"format": 2})"); },
              ThrowsMessage<std::runtime_error>(HasSubstr("format 2")));
  EXPECT_THAT([] { parse_evidence("{"); }, ThrowsMessage<std::runtime_error>(HasSubstr("damaged")));
  EXPECT_TRUE(parse_evidence(R"({"format": 1, "evidence": {"wrapped": true, "later": 1}})").wrapped);
}

TEST(LogFiles, NamesImplyRanks) {
  EXPECT_EQ(owner_of("logs/x/attempt_0/3/stderr.log"), model::Speaker{.local_rank = 3});
  EXPECT_EQ(owner_of("out/train_rank12.log"), model::Speaker{.rank = 12});
  EXPECT_EQ(owner_of("out/node_rank1.log"), model::Speaker{});
  EXPECT_EQ(owner_of("out/lora_rank8_lr3.log"), model::Speaker{});
  EXPECT_EQ(owner_of("out/lora_rank_8.log"), model::Speaker{});
  EXPECT_EQ(owner_of("slurm-12.out"), model::Speaker{});
}

}  // namespace
}  // namespace safelaunch::bundle
