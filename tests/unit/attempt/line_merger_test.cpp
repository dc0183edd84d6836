#include "safelaunch/attempt/line_merger.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <array>
#include <set>

#include "safelaunch/util/text.hpp"

namespace safelaunch::attempt {
namespace {

struct Piece {
  size_t source;
  std::string bytes;
  double at = 0;
};

std::string merged(const std::vector<Piece>& pieces, bool terminal = false, const std::string& prefix = "") {
  LineMerger merger(terminal);
  for (int i = 0; i < 3; ++i) merger.add_source(prefix);
  std::string all;
  for (const auto& piece : pieces) {
    std::string out;
    merger.feed(piece.source, piece.bytes, util::Seconds(piece.at), out);
    all += out;
  }
  return all;
}

}  // namespace

TEST(LineMerger, OthersWaitForAnUnfinishedLine) {
  EXPECT_EQ(merged({{0, "a"}, {1, "b\n"}}), "a");
  EXPECT_EQ(merged({{0, "a"}, {1, "b"}, {2, "c\n"}, {0, "a\nA\n"}, {1, "b\n"}}), "aa\nc\nA\nbb\n");
}

TEST(LineMerger, PatienceRunsOutWithANewline) {
  EXPECT_EQ(merged({{0, "a"}, {1, "b\n", 1.5}, {0, "\nA\n", 2}}), "a\nb\nA\n");
}

TEST(LineMerger, ABarHoldsNobodyUp) { EXPECT_EQ(merged({{0, "\r10%"}, {1, "b\n"}}), "\r10%\nb\n"); }

TEST(LineMerger, OnATerminalBarsDrawOverEachOther) {
  EXPECT_EQ(merged({{0, "\r10%"}, {1, "\r20%"}}, true), "\r10%\r20%");
  EXPECT_EQ(merged({{0, "10%\r"}, {1, "20%\r"}}, true), "10%\r20%\r");
  EXPECT_EQ(merged({{0, "\r10%"}, {1, "\n\r20%\x1b[A"}, {0, "\r30%"}}, true), "\r10%\n\r20%\x1b[A\r30%");
  EXPECT_EQ(merged({{0, "\r10%"}, {0, "\r   \r"}, {1, "b\n"}}, true), "\r10%\r   \rb\n");
  EXPECT_EQ(merged({{0, "\r10%"}, {1, "\r20%"}}, false), "\r10%\n\r20%");
}

TEST(LineMerger, EachLineAndEachRedrawGetsThePrefix) {
  EXPECT_EQ(merged({{0, "a\n\nb"}, {0, "c\r"}, {0, "\n\r1%\r2%"}}, false, ">"), ">a\n>\n>bc\r\n\r>1%\r>2%");
}

TEST(LineMerger, NoLineMixesAndNothingIsLost) {
  EXPECT_TRUE(rc::check([](const std::vector<std::array<uint8_t, 3>>& steps) {
    LineMerger merger(false);
    for (int i = 0; i < 3; ++i) merger.add_source("");
    std::string out;
    std::string sent;
    util::Seconds now{};
    for (const auto& [who, shape, pause] : steps) {
      std::string bytes = std::array{"x", "xx\n", "\n", "x\nx", "\rx", "x\r"}.at(shape % 6);
      std::replace(bytes.begin(), bytes.end(), 'x', static_cast<char>('a' + who % 3));
      now += util::Seconds(pause % 8 == 0 ? 2 : 0);
      merger.feed(who % 3, bytes, now, out);
      sent += bytes;
    }
    merger.reset(out);
    for (const char letter : {'a', 'b', 'c', '\r'}) {
      RC_ASSERT(std::count(out.begin(), out.end(), letter) == std::count(sent.begin(), sent.end(), letter));
    }
    for (const auto& line : util::split(out, '\n')) {
      std::set<char> letters(line.begin(), line.end());
      letters.erase('\r');
      RC_ASSERT(letters.size() <= 1U);
    }
  }));
}

}  // namespace safelaunch::attempt
