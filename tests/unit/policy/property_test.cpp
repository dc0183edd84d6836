#include <rapidcheck.h>

#include "job.hpp"

namespace safelaunch::policy {
namespace {

int up_to(int most, int least = 0) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }
std::string one_of(const std::vector<std::string>& choices) { return *rc::gen::elementOf(choices); }

Policy any_policy() {
  Policy policy{.max_restarts = up_to(1) == 0 ? up_to(5) : most_attempts,
                .refill_after = util::Seconds(3600),
                .allow_smaller_global_batch = up_to(1) == 0,
                .recipes = builtin_recipes()};
  for (int rules = up_to(4); rules >= 0; --rules) {
    Rule rule;
    for (int causes = up_to(12); causes > 0; --causes)
      rule.causes.push_back(static_cast<Cause>(up_to(static_cast<int>(Cause::unknown))));
    for (int rungs = up_to(8); rungs > 0; --rungs) {
      rule.ladder.push_back(
          {static_cast<ActionKind>(up_to(action_names.size() - 1)), {{"A", one_of({"1", "2"})}}});
    }
    policy.rules.push_back(rule);
  }
  return policy;
}

TEST(Property, AnyPolicyEndsWithinItsCapAndEvenWithoutOne) {
  EXPECT_TRUE(rc::check([] {
    Job job("t.py --micro_bsz 64 --grad_accum 3 --num_workers 16", any_policy());
    const auto causes = std::to_array(
        {Cause::gpu_oom, Cause::nccl_error, static_cast<Cause>(up_to(static_cast<int>(Cause::unknown)))});
    while (job.fail(causes.at(up_to(2)), {static_cast<Hint>(up_to(7))}).relaunch) {
      // Every rung of every ladder for each of the three causes, and every step that a rung can take.
      RC_ASSERT(std::ssize(job.history) <= std::min(job.policy.max_restarts, 3 * 8 + 20));
    }
    RC_ASSERT(!job.last.reason.empty());
  }));
}

TEST(Property, ARunWhoseBudgetAlwaysRefillsEndsToo) {
  Job job("t.py");
  job.history.resize(most_attempts - 2);
  EXPECT_TRUE(job.fail({.cause = Cause::killed}, 7200).relaunch);
  EXPECT_THAT(job.fail({.cause = Cause::killed}, 72000).reason,
              HasSubstr("no run gets more than 1000 attempts"));
}

using Words = std::vector<std::string>;

Words spell(int form, const std::string& name, int64_t value) {
  if (form == 0) return {"--" + name, std::to_string(value)};
  return {(form == 1 ? "--" : "") + name + "=" + std::to_string(value)};
}

Words other_arguments() {
  Words words;
  for (int count = up_to(3); count > 0; --count) {
    const auto value = up_to(1) == 0 ? one_of({"8", "-1", "", "micro_bsz=8", "a b"})
                                     : "x" + *rc::gen::arbitrary<std::string>();
    words.insert(
        words.end(),
        {one_of({"--lr", "--per_device_eval_batch_size", "--val.micro_bsz", "-n", "--micro_bsz_warmup"}),
         value});
  }
  return words;
}

/// The largest divisor of `samples` that is at most half of `batch`, found the slow way.
int64_t expected_batch(int64_t batch, int64_t samples) {
  int64_t best = 0;
  for (int64_t candidate = 1; 2 * candidate <= batch; ++candidate) {
    if (samples % candidate == 0) best = candidate;
  }
  return best;
}

TEST(Property, TheRewriteKeepsTheGlobalBatchAndEveryOtherArgument) {
  EXPECT_TRUE(rc::check([] {
    const auto name =
        one_of({"per_device_train_batch_size", "per-device-train-batch-size", "micro_bsz", "data.micro_bsz"});
    const std::array forms = {up_to(2), up_to(2)};
    const std::array others = {other_arguments(), other_arguments(), other_arguments()};
    const auto command = [&](int64_t batch, int64_t accumulation) {
      Words words = {"t.py"};
      for (const auto& part : {others[0], spell(forms[0], name, batch), others[1],
                               spell(forms[1], "gradient_accumulation_steps", accumulation), others[2]}) {
        words.insert(words.end(), part.begin(), part.end());
      }
      return words;
    };
    int64_t batch = up_to(300, 1);
    const int64_t samples = batch * up_to(40, 1);
    static const Policy oom = preset("oom");
    Job job("", oom);
    job.facts.workload.command = command(batch, samples / batch);
    job.facts.script = Script(job.facts.workload.command);
    while (batch > 1) {
      RC_ASSERT(job.fail(Cause::gpu_oom).relaunch);
      batch = expected_batch(batch, samples);
      RC_ASSERT(job.launch().workload.command == command(batch, samples / batch));
    }
    RC_ASSERT(!job.fail(Cause::gpu_oom).relaunch);
  }));
}

TEST(Property, ACopyOfAConfigKeepsEveryOtherByte) {
  EXPECT_TRUE(rc::check([] {
    const auto filler = [] {
      return one_of({"", "# micro_bsz: 8 é😀\n", "lr: 1e-5\n", "tags: [8, {micro_bsz: 8}]\n",
                     "note: |\n  micro_bsz: 8\n", "eval:\n  micro_bsz: 8\n"});
    };
    const std::array fillers = {filler(), filler(), filler()};
    const auto quote = one_of({"", "\""});
    const auto text = [&](int64_t batch, int64_t accumulation) {
      return fillers[0] + "train:\n  micro_bsz: " + quote + std::to_string(batch) + quote + " # 8\n" +
             fillers[1] + "grad_accum:   " + std::to_string(accumulation) + "\n" + fillers[2];
    };
    const int64_t batch = up_to(300, 2);
    const int64_t samples = batch * up_to(40, 1);
    static const Policy oom = preset("oom");
    Job job("t.py c.yaml", oom);
    RC_ASSERT(job.with_files({{"c.yaml", text(batch, samples / batch)}}).fail(Cause::gpu_oom).relaunch);
    const int64_t smaller = expected_batch(batch, samples);
    RC_ASSERT(job.launch().files.at("/run/0/c.yaml") == text(smaller, samples / smaller));
  }));
}

}  // namespace
}  // namespace safelaunch::policy
