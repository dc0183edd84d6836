#include "safelaunch/probe/peer.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <csignal>

#include "safelaunch/probe/roster.hpp"

namespace safelaunch::probe {
namespace {

std::string exception_event(const std::string& seen, const std::string& fatal, const std::string& time) {
  return "\x1e"
         R"({"event":"exception","id":7,"type":"KeyError","message":"x","stack":[],"chain":[],"seen":")" +
         seen + R"(","fatal":)" + fatal + R"(,"time":)" + time + "}\n";
}

std::map<int, int> pids_by_rank(const Peers& peers) {
  std::map<int, int> pids;
  for (const auto& [rank, peer] : ranks_of_wrapped(peers)) pids[rank] = peer->pid;
  return pids;
}

}  // namespace

TEST(PeerReader, AnExceptionSeenTwiceKeepsItsFirstTime) {
  Peer peer;
  PeerReader(peer, "socket", util::Seconds(100))
      .feed(exception_event("teardown", "false", "101") + exception_event("uncaught", "true", "105"), {});
  ASSERT_EQ(peer.record.exceptions.size(), 1U);
  EXPECT_EQ(peer.record.exceptions[0].time, util::Seconds(1));
  EXPECT_TRUE(peer.record.exceptions[0].fatal);
}

TEST(PeerReader, ACrashNamesTheFirstLibraryThatIsNoPlumbing) {
  Peer peer;
  PeerReader(peer, "socket", {})
      .feed(
          "Native stack at signal 06\n/p/probe_native.so(+0x1)[0x1]\n/lib/libc.so.6(abort+0x1)[0x2]\n"
          "/lib/libnccl.so.2(+0x9)[0x3]\n/lib/libtorch_cuda.so(+0x9)[0x4]\nFatal Python error: Aborted\n\n"
          "Stack (most recent call first):\n  File \"a.py\", line 2 in inner\n  File \"a.py\", line 9 in "
          "<module>\n",
          {});
  ASSERT_TRUE(peer.record.crash);
  EXPECT_EQ(peer.record.crash->signal, SIGABRT);
  EXPECT_EQ(peer.record.crash->library, "libnccl.so.2");
  EXPECT_EQ(peer.record.crash->stack, (model::Stack{{"a.py", 9, "<module>"}, {"a.py", 2, "inner"}}));
}

TEST(PeerReader, GarbageDoesNotHideTheNextEvent) {
  EXPECT_TRUE(rc::check([](const std::string& garbage) {
    Peer peer;
    PeerReader(peer, "socket", {})
        .feed("\x1e" + garbage + "\n" + exception_event("uncaught", "true", "1"), {});
    RC_ASSERT(peer.record.exceptions.size() == 1U);
  }));
}

TEST(Roster, HelpersOfARankAreNoRanks) {
  const Peers peers = {{.pid = 10, .command = {"python", "-m", "torch.distributed.run"}},
                       {.pid = 11, .ancestors = {10}, .inherited_rank = 0},
                       {.pid = 12, .ancestors = {10}, .inherited_rank = 1},
                       {.pid = 13, .ancestors = {12, 10}, .forked = true, .inherited_rank = 1},
                       {.pid = 14, .ancestors = {11, 10}, .inherited_rank = 0}};
  EXPECT_EQ(pids_by_rank(peers), (std::map<int, int>{{0, 11}, {1, 12}}));
}

TEST(Roster, UnderLightningTheCommandIsRankZero) {
  const Peers peers = {{.pid = 10, .group_rank = 0, .record = {.entered_rendezvous = util::Seconds(1)}},
                       {.pid = 11, .ancestors = {10}, .inherited_rank = 1},
                       {.pid = 12, .ancestors = {10}, .inherited_rank = 0}};
  EXPECT_EQ(pids_by_rank(peers), (std::map<int, int>{{0, 10}, {1, 11}}));
}

TEST(Roster, TheTrainingProcessSpeaksForItsShell) {
  const Peers peers = {
      {.pid = 11, .ancestors = {10}, .slot = 0, .record = {.entered_rendezvous = util::Seconds(1)}},
      {.pid = 12, .ancestors = {10}, .slot = 0}};
  EXPECT_EQ(speaker_for(peers, 0)->pid, 11);
  EXPECT_EQ(speaker_for(peers, 1), nullptr);
}

}  // namespace safelaunch::probe
