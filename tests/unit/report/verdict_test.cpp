#include "safelaunch/report/verdict.hpp"

#include <gtest/gtest.h>

namespace safelaunch::report {

TEST(Verdict, SaysWhatWhereAndWhatNext) {
  const model::Diagnosis diagnosis{.host = "node01",
                                   .gpu = "GPU 2",
                                   .time = util::Seconds(41),
                                   .headline = "rank 2 crashed",
                                   .evidence = {{"log", 1, "\x1b[2Jlast\nwords"}},
                                   .advice = {"Try this."}};
  EXPECT_EQ(render_verdict(diagnosis, {{"Report", "run/report.json"}}, false),
            "safelaunch: rank 2 crashed (node01, GPU 2, 41 s after the start)\n\n"
            "  last words\n\n"
            "  Try this.\n\n"
            "  Report  run/report.json\n");
}

}  // namespace safelaunch::report
