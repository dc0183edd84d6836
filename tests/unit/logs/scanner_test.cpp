#include "safelaunch/logs/scanner.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "safelaunch/logs/line.hpp"

namespace safelaunch::logs {
namespace {

using model::Severity;
using model::Speaker;

const Signatures& builtin() {
  static const Signatures signatures;
  return signatures;
}

std::vector<model::Finding> findings_in(std::string_view text, Source source = {}) {
  Scanner scanner(builtin(), std::move(source));
  scanner.feed(text);
  return scanner.finish().findings;
}

std::string traceback_from(std::string_view function, std::string_view prefix = "") {
  return fmt::format(
      "{0}Traceback (most recent call last):\n{0}  File \"a.py\", line 3, in {1}\n{0}    f()\n{0}KeyError: "
      "1\n",
      prefix, function);
}

TEST(Prefixes, Stack) {
  const auto line = strip_prefixes("2030-01-02T03:04:05Z gpu7: 3: [default1]:[rank25]:   File x");
  EXPECT_EQ(line.speaker, (Speaker{.rank = 25, .local_rank = 1, .task = 3, .host = "gpu7"}));
  EXPECT_EQ(line.body, "File x");
}

TEST(Prefixes, OfOtherLaunchers) {
  EXPECT_EQ(strip_prefixes("(Actor pid=12, ip=10.0.0.1) x").speaker,
            (Speaker{.pid = 12, .host = "10.0.0.1"}));
  EXPECT_EQ(strip_prefixes("[1,6]<stderr>:x").speaker, Speaker{.rank = 6});
  EXPECT_EQ(strip_prefixes("[rank1]:[rank9]: x").speaker, (Speaker{.rank = 9, .local_rank = 1}));
}

TEST(Prefixes, NcclsDeviceIsNoRank) {
  EXPECT_EQ(strip_prefixes("gpu7:41:90 [3] a.cc:1 NCCL WARN x").speaker,
            (Speaker{.pid = 41, .host = "gpu7"}));
}

TEST(Prefixes, AnExceptionIsNoHost) {
  EXPECT_EQ(strip_prefixes("urllib3.exceptions.HTTPError: x").body, "urllib3.exceptions.HTTPError: x");
}

TEST(Scanner, SeverityFollowsFromWhereATracebackStarts) {
  EXPECT_EQ(findings_in(traceback_from("<module>", "[rank1]: ")).at(0).severity, Severity::fatal);
  EXPECT_EQ(findings_in(traceback_from("<module>")).at(0).severity, Severity::raised);
  EXPECT_EQ(findings_in(traceback_from("upload")).at(0).severity, Severity::printed);
  EXPECT_EQ(findings_in("Exception ignored in: x\n" + traceback_from("close")).at(0).severity,
            Severity::handled);
}

TEST(Scanner, CountsLinesAsAnEditorDoes) {
  EXPECT_EQ(findings_in("a\r\n1%\r2%\r3%\n\nMemoryError\n").at(0).quote.line, 4U);
}

TEST(Scanner, ConvertsUtf16BeyondAscii) {
  std::string bytes = "\xff\xfe";
  for (const char16_t unit : std::u16string(u"KeyError: \u00e9\u4e2d\U0001F600")) {
    bytes += {static_cast<char>(unit & 0xffU), static_cast<char>(unit >> 8U)};
  }
  EXPECT_EQ(findings_in(bytes).at(0).quote.text, "KeyError: \u00e9\u4e2d\U0001F600");
}

TEST(Scanner, FindsAMessageAnywhereInAnEndlessLine) {
  for (size_t padding = 32'200; padding < 32'800; padding += 37) {
    const auto findings =
        findings_in(std::string(padding, '.') + "CUDA error: uncorrectable ECC error encountered" +
                    std::string(70'000, '.'));
    ASSERT_EQ(findings.size(), 1U) << padding;
    EXPECT_NE(findings[0].quote.text.find("uncorrectable ECC"), std::string::npos);
  }
}

TEST(Scanner, KeepsTheFirstAndLatestOfARepeatedMessage) {
  std::string text;
  for (int step = 0; step < 500; ++step) text += fmt::format("step {}\nCUDA error: out of memory\n", step);
  const auto findings = findings_in(text);
  ASSERT_EQ(findings.size(), 2U);
  EXPECT_EQ(findings[0].quote.line, 2U);
  EXPECT_EQ(findings[1].quote.line, 1000U);
}

TEST(Scanner, AFloodOfFindingsStaysBoundedAndKeepsTheFatalOne) {
  std::string text;
  for (int rank = 0; rank < 1000; ++rank) {
    text += rank == 500 ? traceback_from("<module>", "[rank500]: ")
                        : fmt::format("[rank{}]: x Socket closed\n", rank);
  }
  const auto findings = findings_in(text, {.most_findings = 60});
  EXPECT_LE(findings.size(), 60U);
  EXPECT_EQ(std::ranges::count(findings, Severity::fatal, &model::Finding::severity), 1);
}

TEST(Scanner, StreamsKeepTheirOwnLinesAndShareTheSteps) {
  Scanner scanner(builtin(), {.name = "out"});
  const size_t err = scanner.add_stream("err");
  scanner.feed("Memory", util::Seconds(1), err);
  scanner.feed("step 1\nstep 2\n", util::Seconds(2));
  scanner.feed("Error\n", util::Seconds(3), err);
  const auto finding = scanner.digest().findings.at(0);
  EXPECT_EQ(finding.quote, (model::Quote{"err", 1, "MemoryError"}));
  EXPECT_EQ(finding.steps, 2U);
  EXPECT_EQ(finding.time, util::Seconds(3));
}

TEST(Scanner, NamesTheLibraryOfANativeBacktrace) {
  const auto findings = findings_in(
      "Caught signal 11 (Segmentation fault)\n 0 /lib/libucs.so.0(+0x1) [0x7f]\n 1 /env/libnccl.so.2(+0x5a) "
      "[0x7f]\n");
  EXPECT_EQ(findings.at(0).value("library"), "libnccl.so");
}

TEST(Progress, ConfigurationAndLoadingAreNone) {
  EXPECT_TRUE(progress_marks("logging_steps=10, loss_scale=128, batch_size: 8").empty());
  EXPECT_TRUE(progress_marks("Loading checkpoint shards:  50%|##  | 2/4 [00:01<00:01]").empty());
  EXPECT_EQ(progress_marks("{'loss': 0.25, 'lr': 1e-5}").at(0), "0.25");
  EXPECT_EQ(progress_marks(" 12%|#   | 12/100 [00:10<01:10]").at(0), "12");
}

}  // namespace
}  // namespace safelaunch::logs
