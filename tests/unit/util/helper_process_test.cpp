#include "safelaunch/util/helper_process.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>

namespace safelaunch::util {
namespace {

Deadline patiently() { return deadline_in(Seconds(300)); }

TEST(HelperProcess, TalksInLinesAndReportsItsStatus) {
  HelperProcess helper({"sh", "-c", "read word; echo $word $NAME; printf last >&2; exit 3"}, {{"NAME", "b"}});
  helper.send("a\n");
  EXPECT_EQ(helper.read_line(patiently()), "a b");
  EXPECT_EQ(helper.read_line(patiently()), "last");
  EXPECT_EQ(helper.read_line(patiently()), std::nullopt);
  EXPECT_TRUE(helper.output_ended());
  EXPECT_EQ(WEXITSTATUS(helper.wait_status(patiently()).value()), 3);
}

TEST(HelperProcess, SilenceEndsAtTheDeadlineAndAStoppedHelperCanBeKilled) {
  HelperProcess helper({"sh", "-c", "echo $$; kill -STOP $$"}, {});
  const int pid = std::stoi(helper.read_line(patiently()).value());
  EXPECT_EQ(helper.read_line(deadline_in(Seconds(0.02))), std::nullopt);
  EXPECT_FALSE(helper.output_ended());
  EXPECT_TRUE(is_helper(pid));
  EXPECT_FALSE(is_helper(getpid()));
  helper.kill();
  EXPECT_EQ(WTERMSIG(helper.wait_status(patiently()).value()), SIGKILL);
  EXPECT_FALSE(is_helper(pid));
}

TEST(HelperProcess, MayBeReapedBySomeoneElse) {
  HelperProcess helper({"sh", "-c", "echo $$"}, {});
  const int pid = std::stoi(helper.read_line(patiently()).value());
  ASSERT_EQ(waitpid(pid, nullptr, 0), pid);
  EXPECT_EQ(helper.wait_status(patiently()), std::nullopt);
}

TEST(HelperProcess, InheritsNoDescriptor) {
  const Fd null(open("/dev/null", O_RDONLY));
  const Fd inheritable(fcntl(null.get(), F_DUPFD, 50));
  HelperProcess helper({"sh", "-c", "test -e /proc/$$/fd/" + std::to_string(inheritable.get()) + "; echo $?"},
                       {});
  EXPECT_EQ(helper.read_line(patiently()), "1");
}

TEST(HelperProcess, AMissingProgramThrows) {
  EXPECT_THROW(HelperProcess({"/no/such"}, {}), std::system_error);
}

}  // namespace
}  // namespace safelaunch::util
