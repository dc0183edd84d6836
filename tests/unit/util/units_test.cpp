#include "safelaunch/util/units.hpp"

#include <gtest/gtest.h>

namespace safelaunch::util {

TEST(Duration, ReadsEachUnit) {
  EXPECT_EQ(parse_duration("90"), Seconds(90));
  EXPECT_EQ(parse_duration("250ms"), Seconds(0.25));
  EXPECT_EQ(parse_duration("10m"), Seconds(600));
  EXPECT_EQ(parse_duration("1.5h"), Seconds(5400));
}

TEST(Duration, RefusesTheRest) {
  for (const auto* text : {"", "s", "-1", "nan", "inf", "1e99", "5 m", "5x"}) {
    EXPECT_EQ(parse_duration(text), std::nullopt) << text;
  }
}

TEST(Units, PrintAsPeopleSayThem) {
  EXPECT_EQ(format_duration(Seconds(0.44)), "0.4 s");
  EXPECT_EQ(format_duration(Seconds(300)), "5 min");
  EXPECT_EQ(format_duration(Seconds(11100)), "3 h 5 min");
  EXPECT_EQ(format_count(999), "999");
  EXPECT_EQ(format_count(1234567), "1,234,567");
  EXPECT_EQ(format_bytes(1536), "1.5 KiB");
  EXPECT_EQ(format_bytes(371ULL << 30U), "371 GiB");
}

}  // namespace safelaunch::util
