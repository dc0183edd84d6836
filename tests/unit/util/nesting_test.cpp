#include "safelaunch/util/nesting.hpp"

#include <gmock/gmock.h>

namespace safelaunch::util {
namespace {

std::string repeated(std::string_view piece, size_t count) {
  std::string text;
  while (count-- > 0) text += piece;
  return text;
}

TEST(CheckedJson, MendsOnlyLoneSurrogates) {
  EXPECT_EQ(checked_json(R"(["\udcff", "\ud83d", "\uD83D\ud83d\ude00\ude00"])"),
            R"(["\ufffd", "\ufffd", "\ufffd\ud83d\ude00\ufffd"])");
  for (const char* text : {R"("\\udcff \u00e9")", R"("\ud8)", "\"\\", ""})
    EXPECT_EQ(checked_json(text), text);
}

TEST(CheckedJson, CountsOnlyBracketsOutsideStrings) {
  EXPECT_NO_THROW(checked_json(repeated("[", 64) + "\"\\\"" + repeated("{", 100) + "\""));
  EXPECT_NO_THROW(checked_json(repeated("[{}],", 100)));
  EXPECT_THROW(checked_json("\"\\\\\"" + repeated("[", 65)), std::runtime_error);
}

TEST(TomlExcess, IsNotFoundInStringsCommentsOrLists) {
  const std::string noise = repeated(".[{", 40);
  for (const auto& text :
       {"a = '" + noise + "'", "a = \"\\\"" + noise + "\"", "a = '''\n'" + noise + "'''",
        "a = \"\"\"\\\"\"\"" + noise + "\"\"\"", "# " + noise, "a = [" + repeated("1.5, ", 40) + "]",
        repeated("[[a.b]]\n", 40), repeated("a.", 31) + "a = 1.5"}) {
    EXPECT_FALSE(find_toml_excess(text)) << text;
  }
}

TEST(TomlExcess, IsFoundBehindEachKindOfString) {
  for (const std::string first : {"a = ''", R"(a = '\')", R"(a = "\\")", "a = '''x''''", R"(a = """x""""")",
                                  R"(a = """""")", "# it's"}) {
    const auto excess = find_toml_excess(first + "\n" + repeated("'a' . ", 32) + "a = 1");
    ASSERT_TRUE(excess) << first;
    EXPECT_EQ(excess->line, 2);
  }
}

}  // namespace
}  // namespace safelaunch::util
