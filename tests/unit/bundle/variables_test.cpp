#include <gtest/gtest.h>

#include "safelaunch/bundle/redactor.hpp"

// Every secret here is made up.
namespace safelaunch::bundle {
namespace {

std::string echo_of(const model::Environment& environment, const std::string& text) {
  Redactor redactor;
  redactor.learn_environment(environment, "trainer-5d8f7c9b6-x2k4p");
  return redactor.redact(text);
}

TEST(UnknownVariables, ARandomLookingValueIsFollowedEverywhere) {
  for (const std::string value :
       {"q7Lm2Vb9Tz4K", "/q7Lm2Vb9/Tz4KdR8s+Wc3Yh==", "3f2a9c1e-77b0-4c1d-9e55-0a1b2c3d4e5f", "Summer2024!",
        "p@ss w0rd", "correcthorsebattery", "K7QX-M2PD-9WZR-4HTB", "pqqg kfdz twas hmra", "91CPCxjmDrmL",
        "https://ping.example/my-topic"}) {
    EXPECT_EQ(echo_of({{"ACME", value}}, "sent " + value + " twice"), "sent [redacted] twice");
  }
  EXPECT_EQ(echo_of({{"PING", "https://ping.example/q7Lm2Vb9Tz4KdR8s"}}, "url: /q7Lm2Vb9Tz4KdR8s"),
            "url: /[redacted]");
}

TEST(UnknownVariables, WordsNumbersAndPathsStayInText) {
  for (const std::string value :
       {"production", "meta-llama/Llama-3.1-8B-Instruct", "mistralai/Mixtral-8x7B-v0.1", "DeepSeek-R1",
        "bfloat16", "17179869184", "10.0.0.5:8080", "/scratch/a8f3k2j9/run", "https://mirror.example",
        "--xla_gpu_enable=true --level=2", "trainer-5d8f7c9b6"}) {
    EXPECT_EQ(echo_of({{"ACME", value}}, "using " + value), "using " + value);
  }
  EXPECT_EQ(echo_of({{"WORKER_HOSTS", "w-7c9b6d8f5-0"}}, "lost w-7c9b6d8f5-0"), "lost w-7c9b6d8f5-0");
  EXPECT_EQ(echo_of({{"RUN", "a8f3k2j9"}, {"PWD", "/runs/a8f3k2j9"}}, "in a8f3k2j9"), "in a8f3k2j9");
}

TEST(UnknownVariables, AnyValueGoesWhereItFollowsItsName) {
  const model::Environment environment = {{"DOOR", "tulip"}, {"EPOCHS", "1000"}, {"NCCL_DEBUG", "INFO"}};
  EXPECT_EQ(echo_of(environment, R"(DOOR=tulip {'DOOR': 'tulip'} "DOOR": "tulip" DOOR=tulips a tulip)"),
            R"(DOOR=[redacted] {'DOOR': '[redacted]'} "DOOR": "[redacted]" DOOR=tulips a tulip)");
  EXPECT_EQ(echo_of(environment, "EPOCHS=1000 NCCL_DEBUG=INFO"), "EPOCHS=1000 NCCL_DEBUG=INFO");
}

TEST(UnknownVariables, ManyOfThemCrowdOutNoSecret) {
  model::Environment environment;
  for (int number = 0; number < 3000; ++number)
    environment["V" + std::to_string(number)] = "q7Lm2Vb9x" + std::to_string(number);
  Redactor redactor;
  redactor.learn_environment(environment);
  EXPECT_EQ(redactor.redact("api_key: Zebra4Zebra, Zebra4Zebra, 5a65627261345a65627261"),
            "api_key: [redacted], [redacted], [redacted]");
}

TEST(UnknownVariables, ScriptsSetThemToo) {
  Redactor redactor;
  redactor.learn_assignments(
      "export A='q7Lm$2Vb9'\r\nB=Tz4KdR8s1\r\nOUT=\"$HOME/x\" MODEL=bert-base-uncased");
  EXPECT_EQ(redactor.redact("q7Lm$2Vb9 Tz4KdR8s1 $HOME/x bert-base-uncased"),
            "[redacted] [redacted] $HOME/x bert-base-uncased");
}

TEST(Redactor, FollowsAValueIntoHex) {
  EXPECT_EQ(echo_of({{"DB_PW", "swordfish"}}, "73776f726466697368 73776F726466697368"),
            "[redacted] [redacted]");
}

}  // namespace
}  // namespace safelaunch::bundle
