#include <gtest/gtest.h>

#include "safelaunch/attempt/line_filter.hpp"
#include "safelaunch/attempt/output_tail.hpp"

namespace safelaunch::attempt {

TEST(LineFilter, MatchesAcrossChunks) {
  LineFilter filter({"loss"}, "[0]:");
  EXPECT_EQ(filter.feed("step\nlo"), "");
  EXPECT_EQ(filter.feed("ss 1\r"), "[0]:loss 1\n");
  EXPECT_EQ(filter.feed("\nloss 2"), "");
  EXPECT_EQ(filter.finish(), "[0]:loss 2\n");
}

TEST(LineFilter, KeepsOnlyTheStartOfAHugeLine) {
  LineFilter filter({"x"}, "");
  EXPECT_EQ(filter.feed(std::string(3 * LineFilter::longest_line, 'x') + "\n").size(),
            LineFilter::longest_line + 1);
}

TEST(OutputTail, NumbersLinesAsTheFileDoes) {
  OutputTail tail;
  for (int line = 0; line < 50000; ++line) tail.feed("filler\n");
  tail.feed("\r10%\r20%\r\n\n\x1b[31mlast");
  const auto lines = tail.last_lines("log");
  ASSERT_EQ(lines.size(), OutputTail::kept_lines);
  EXPECT_EQ(lines.rbegin()[1], (model::Quote{"log", 50001, "20%"}));
  EXPECT_EQ(lines.back(), (model::Quote{"log", 50003, "last"}));
}

}  // namespace safelaunch::attempt
