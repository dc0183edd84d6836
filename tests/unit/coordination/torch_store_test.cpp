#include "safelaunch/coordination/torch_store.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

namespace safelaunch::coordination {
namespace {

template <typename Integer>
std::string raw(Integer value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string sized(const std::string& text) { return raw<uint64_t>(text.size()) + text; }

std::string greeting() { return raw<uint8_t>(0) + raw<uint32_t>(0x3C85F7CE); }

}  // namespace

TEST(TorchStore, AnswersTheSameHoweverTheBytesAreCut) {
  EXPECT_TRUE(rc::check([](const std::string& value, uint8_t step) {
    const std::string queries = greeting() + '\1' + sized("k") + sized(value) + '\3' + sized("k");
    TorchStore store;
    TorchStore::Replies replies;
    for (size_t at = 0; at < queries.size(); at += step + 1U)
      store.receive(7, queries.substr(at, step + 1U), replies);
    RC_ASSERT(replies[7] == sized(value));
  }));
}

TEST(TorchStore, SpeaksToTorch21WhoseVerbsAreOneLower) {
  TorchStore store;
  TorchStore::Replies replies;
  store.receive(1, '\0' + sized("k") + sized("40") + '\3' + sized("k") + raw<int64_t>(2), replies);
  EXPECT_EQ(replies[1], raw<int64_t>(42));
}

TEST(TorchStore, AClientThatLeftIsNotWoken) {
  TorchStore store;
  TorchStore::Replies replies;
  for (const TorchStore::Client client : {1, 2})
    store.receive(client, greeting() + '\6' + raw<uint64_t>(1) + sized("k"), replies);
  store.disconnect(1);
  replies.clear();
  store.receive(3, greeting() + '\1' + sized("k") + sized(""), replies);
  EXPECT_EQ(replies, (TorchStore::Replies{{2, raw<uint8_t>(0)}, {3, ""}}));
}

TEST(TorchStore, GarbageFromOneClientLeavesTheOthersServed) {
  EXPECT_TRUE(rc::check([](const std::string& garbage) {
    TorchStore store;
    TorchStore::Replies replies;
    try {
      store.receive(1, greeting() + garbage, replies);
    } catch (const ProtocolError&) {
      store.disconnect(1);
    }
    store.receive(2, greeting() + '\4' + sized("counter") + raw<int64_t>(5), replies);
    RC_ASSERT(replies[2] == raw<int64_t>(5));
  }));
}

}  // namespace safelaunch::coordination
