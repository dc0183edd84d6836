#include "safelaunch/util/text.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>

namespace safelaunch::util {

TEST(Printable, DropsWhatWouldSteerATerminal) {
  EXPECT_EQ(printable("\x1b[31mred\x1b[0m \x1b]0;title\aok\a\b"), "red ok");
  EXPECT_EQ(printable("a\xc2\x9b"
                      "b"),
            "ab");
  EXPECT_EQ(printable("one\ntwo\tthree\n"), "one two three");
}

TEST(Printable, KeepsTextAndReplacesBrokenBytes) {
  EXPECT_EQ(printable("损失 \xff\xc0\x80"), "损失 ���");
  EXPECT_EQ(printable("损失损失", 4), "损失...");
}

TEST(Printable, LeavesNoControlCharacterAndIsStable) {
  EXPECT_TRUE(rc::check([](const std::string& bytes) {
    const std::string text = printable(bytes, 100000);
    RC_ASSERT(std::none_of(text.begin(), text.end(), [](unsigned char c) { return c < 0x20 || c == 0x7f; }));
    RC_ASSERT(printable(text, 100000) == text);
  }));
}

TEST(ShellJoin, QuotesOnlyWhatNeedsIt) {
  EXPECT_EQ(shell_join({"python", "--lr=1e-3", "", "it's", "$HOME"}),
            R"(python --lr=1e-3 '' 'it'\''s' '$HOME')");
}

TEST(FormatRanges, FoldsRunsOfThreeOrMore) {
  EXPECT_EQ(format_ranges({7, 0, 1, 3, 4, 5, 6}), "0, 1 and 3-7");
  EXPECT_EQ(format_ranges({2}), "2");
  EXPECT_EQ(format_ranges({}), "");
}

TEST(Nearest, OffersOnlyCloseWords) {
  EXPECT_EQ(nearest("--nprco", {"--nproc", "--pin"}), "--nproc");
  EXPECT_EQ(nearest("--banana", {"--nproc", "--pin"}), std::nullopt);
}

}  // namespace safelaunch::util
