#include "job.hpp"

namespace safelaunch::policy {
namespace {

constexpr auto oom = Cause::gpu_oom;
const std::string hf = "sft.py --per_device_train_batch_size ";

TEST(Batch, EachFrameworksExampleHolds) {
  for (const auto& framework : builtin_recipes().frameworks) {
    ASSERT_EQ(framework.example.size(), 2U) << framework.name;
    Job job(framework.example[0]);
    if (framework.if_trainer_agrees) job.facts.trainer = {"/out", 8, 2};
    EXPECT_EQ(job.after(oom), framework.example[1]) << framework.name;
  }
}

TEST(Batch, GoesDownToOneAndStops) {
  Job job(hf + "8 --gradient_accumulation_steps=2 --lr 8");
  EXPECT_EQ(job.after(oom), hf + "4 --gradient_accumulation_steps=4 --lr 8");
  EXPECT_EQ(job.last.changes.at(0).summary, "with batch 4 x accumulation 4 (was 8 x 2)");
  EXPECT_EQ(job.launch().workload.environment.at("SAFELAUNCH_BATCH_SIZE"), "4");
  EXPECT_EQ(job.launch().workload.environment.at("SAFELAUNCH_ACCUMULATION_STEPS"), "4");
  EXPECT_EQ(job.after(oom), hf + "2 --gradient_accumulation_steps=8 --lr 8");
  EXPECT_EQ(job.after(oom), hf + "1 --gradient_accumulation_steps=16 --lr 8");
  EXPECT_EQ(job.after(oom), "stop: the batch size is already 1");
}

TEST(Batch, AnAddedFlagIsAddedOnce) {
  Job job("sft.py --per-device-train-batch-size=4 -- rest");
  job.after(oom);
  EXPECT_EQ(job.after(oom), "sft.py --per-device-train-batch-size=1 --gradient_accumulation_steps=4 -- rest");
}

TEST(Batch, TheLastOfARepeatedFlagCounts) {
  EXPECT_EQ(Job("t.py --micro_bsz 16 --micro_bsz 6 --grad_accum 1").after(oom),
            "t.py --micro_bsz 16 --micro_bsz 3 --grad_accum 2");
}

TEST(Batch, LeavesLookalikesAlone) {
  EXPECT_EQ(
      Job("t.py --name micro_bsz=8 --eval.micro_bsz 8 --data.micro_bsz 8 "
          "--trainer.accumulate_grad_batches 1")
          .after(oom),
      "t.py --name micro_bsz=8 --eval.micro_bsz 8 --data.micro_bsz 4 --trainer.accumulate_grad_batches 2");
}

TEST(Batch, DoesNotShrinkTheGlobalBatchUnlessAllowed) {
  EXPECT_THAT(Job("t.py --micro_bsz 8").after(oom),
              HasSubstr("stop: lowering --micro_bsz would shrink the global batch"));
  EXPECT_THAT(Job("pretrain.py --micro-batch-size 8").after(oom), HasSubstr("would shrink the global batch"));
  EXPECT_THAT(Job("swift sft --per_device_train_batch_size 8").after(oom),
              HasSubstr("would shrink the global batch"));
  Job allowed("t.py --micro_bsz 9", auto_with("[batch]\nallow_smaller_global = true\nsmallest = 2"));
  EXPECT_EQ(allowed.after(oom), "t.py --micro_bsz 4");
  EXPECT_EQ(allowed.after(oom), "t.py --micro_bsz 2");
  EXPECT_THAT(allowed.after(oom), HasSubstr("below the policy's smallest of 2"));
}

TEST(Batch, SaysWhatItCannotRead) {
  EXPECT_THAT(Job("t.py --lr 1").after(oom), HasSubstr("--batch-arg"));
  EXPECT_THAT(Job(hf + "$BS").after(oom), HasSubstr("is \"$BS\", not a number"));
  EXPECT_THAT(Job("t.py c.yaml").with_files({{"c.yaml", "a: 1\nb: [\n"}}).after(oom),
              HasSubstr("c.yaml could not be read: line 3"));
}

TEST(Batch, TakesDefaultsFromTheScriptsOwnParser) {
  EXPECT_EQ(Job("t.py").with_parser({{"--micro-bsz", "12"}, {"--grad-accum", "5"}}).after(oom),
            "t.py --grad-accum 10 --micro-bsz 6");
  EXPECT_EQ(Job(hf + "8").with_parser({{"--gradient_accumulation_steps", "4"}}).after(oom),
            hf + "4 --gradient_accumulation_steps 8");
  EXPECT_THAT(Job(hf + "8").with_parser({{"--per_device_train_batch_size", "8"}}).after(oom),
              HasSubstr("would shrink the global batch"));
}

TEST(Batch, TakesTheAccumulationThatSwiftChoseFromItsTrainer) {
  Job job("swift sft --per_device_train_batch_size 2");
  job.with_parser({{"--gradient_accumulation_steps", ""}}).facts.trainer = {"/out", 2, 4};
  EXPECT_EQ(job.after(oom), "swift sft --per_device_train_batch_size 1 --gradient_accumulation_steps 8");
}

TEST(Batch, UsesTheNamesThatTheUserGives) {
  Job job("t.py --batch_size 64 --bs 8");
  use_own_names(job.policy.recipes, "--bs", "--acc");
  EXPECT_EQ(job.after(oom), "t.py --batch_size 64 --bs 4 --acc 2");
}

TEST(Batch, ANameWithTwoMeaningsIsChangedOnlyWhereATrainerShowsWhichItHas) {
  const auto after = [](std::optional<TrainerFacts> trainer) {
    Job job("t.py --batch_size 32 --grad_accum 2");
    job.facts.trainer = std::move(trainer);
    return job.after(oom);
  };
  EXPECT_THAT(after({}), HasSubstr("say so with --batch-arg=--batch_size"));
  EXPECT_THAT(after({{"/out", 8, 2}}), HasSubstr("say so with --batch-arg=--batch_size"));
  EXPECT_EQ(after({{"/out", 32, 2}}), "t.py --batch_size 16 --grad_accum 4");
}

TEST(Batch, GrpoShrinksWhileItsGenerationBatchStays) {
  Job kept(hf + "8 --num_generations 16");
  for (const auto* batch : {"batch_size 4", "batch_size 2", "batch_size 1"})
    EXPECT_THAT(kept.after(oom), HasSubstr(batch));
  EXPECT_THAT(Job(hf + "8 --num_generations 8 --steps_per_generation 2").after(oom),
              HasSubstr("shrink GRPO's generation batch"));
  Job shrunk("t.py --micro_bsz 8 --num_generations 8", auto_with("batch.allow_smaller_global = true"));
  EXPECT_THAT(shrunk.after(oom), HasSubstr("micro_bsz 4"));
  EXPECT_THAT(shrunk.after(oom), HasSubstr("stop: GRPO needs"));
}

TEST(Batch, RecipesVeto) {
  EXPECT_THAT(Job(hf + "8").fail({.cause = oom, .phase = model::Phase::loading}).reason,
              HasSubstr("while the model was loading"));
  Job normalising(hf + "8");
  normalising.facts.features = {"batch-norm"};
  EXPECT_THAT(normalising.after(oom), HasSubstr("stop: the model trains BatchNorm"));
  EXPECT_THAT(Job(hf + "8 --loss_type infonce").after(oom), HasSubstr("(veto \"in-batch-loss\")"));
  EXPECT_THAT(Job(hf + "8 --loss_type infonce", auto_with("lift_vetoes = 'in-batch-loss'")).after(oom),
              HasSubstr("batch_size 4"));
  EXPECT_THAT(Job("t.py --micro_bsz 4 --accumulate_grad_batches 1 --epoch_steps 9").after(oom),
              HasSubstr("less data"));
  Job evaluating(hf + "8");
  evaluating.facts.failure_text = "/x/transformers/trainer.py in evaluation_loop\n/x/model.py in forward\n";
  EXPECT_THAT(evaluating.after(oom), HasSubstr("per_device_eval_batch_size"));
}

TEST(Config, AYamlCopyDiffersOnlyInTheChangedValues) {
  Job job("llamafactory-cli train conf/c.yaml");
  job.with_files({{"conf/c.yaml",
                   "\xef\xbb\xbf# 模型 😀\r\nlr: 1e-5\r\nper_device_train_batch_size: 8  # é\r\neval: "
                   "{batch_size: 8}\r\n"}});
  EXPECT_EQ(job.after(oom), "llamafactory-cli train /run/0/c.yaml");
  EXPECT_EQ(job.launch().files.at("/run/0/c.yaml"),
            "\xef\xbb\xbf# 模型 😀\r\nlr: 1e-5\r\ngradient_accumulation_steps: "
            "2\r\nper_device_train_batch_size: 4  # é\r\neval: {batch_size: 8}\r\n");
  EXPECT_THAT(permanent_changes(job.last.adjustments, job.facts),
              ElementsAre("gradient_accumulation_steps: 2 in conf/c.yaml",
                          "per_device_train_batch_size: 4 in conf/c.yaml"));
}

TEST(Config, AnOverrideBeatsTheFile) {
  Job job("tune run x --config c.yaml batch_size=4");
  job.with_files({{"c.yaml", "batch_size: 16\ngradient_accumulation_steps: 2\n"}});
  EXPECT_EQ(job.after(oom), "tune run x --config /run/0/c.yaml batch_size=2");
  EXPECT_EQ(job.launch().files.at("/run/0/c.yaml"), "batch_size: 16\ngradient_accumulation_steps: 4\n");
}

TEST(Config, DeepSpeedStaysInStepWithTheFlags) {
  Job job(hf + "8 --deepspeed=ds.json");
  job.with_files({{"ds.json",
                   "{\n\t\"train_batch_size\":16,\"train_micro_batch_size_per_gpu\":8,\"gradient_"
                   "accumulation_steps\":1}"}});
  EXPECT_EQ(job.after(oom), hf + "4 --deepspeed=/run/0/ds.json --gradient_accumulation_steps 2");
  EXPECT_EQ(
      job.launch().files.at("/run/0/ds.json"),
      "{\n\t\"train_batch_size\":16,\"train_micro_batch_size_per_gpu\":4,\"gradient_accumulation_steps\":2}");
}

TEST(Config, DeepSpeedsAutoNeedsNoCopy) {
  Job job(hf + "8 --deepspeed ds.json");
  job.with_files(
      {{"ds.json", R"({"train_micro_batch_size_per_gpu": "auto", "gradient_accumulation_steps": "auto"})"}});
  EXPECT_EQ(job.after(oom), hf + "4 --deepspeed ds.json --gradient_accumulation_steps 2");
}

TEST(Config, DeepSpeedsGlobalBatchIsNeverTakenForAMicroBatch) {
  const auto copy_of = [](const std::string& json) {
    Job job("t.py --deepspeed_config ds.json");
    return job.with_files({{"ds.json", json}}).fail(oom).relaunch ? job.launch().files.at("/run/0/ds.json")
                                                                  : "stop";
  };
  EXPECT_EQ(copy_of(R"({"train_micro_batch_size_per_gpu": 8})"),
            R"({"gradient_accumulation_steps": 2, "train_micro_batch_size_per_gpu": 4})");
  EXPECT_EQ(copy_of(R"({"train_batch_size": 32, "train_micro_batch_size_per_gpu": 8})"),
            R"({"train_batch_size": 32, "train_micro_batch_size_per_gpu": 4})");
  EXPECT_EQ(copy_of(R"({"train_batch_size": 32, "gradient_accumulation_steps": 2})"),
            R"({"train_batch_size": 32, "gradient_accumulation_steps": 4})");
  EXPECT_EQ(copy_of(R"({"train_batch_size": 32})"), "stop");
}

TEST(Config, ACopyNamesTheCopyOfTheFileThatItNames) {
  Job job("train c.yaml");
  job.with_files(
      {{"c.yaml", "deepspeed: ds.json\nper_device_train_batch_size: 2\ngradient_accumulation_steps: 1\n"},
       {"ds.json", R"({"train_micro_batch_size_per_gpu": 2})"}});
  job.after(oom);
  EXPECT_EQ(
      job.launch().files,
      (Files{
          {"/run/0/c.yaml",
           "deepspeed: \"/run/1/ds.json\"\nper_device_train_batch_size: 1\ngradient_accumulation_steps: 2\n"},
          {"/run/1/ds.json", R"({"train_micro_batch_size_per_gpu": 1})"}}));
}

TEST(Config, RefusesAnEditThatCouldDoMoreThanItSays) {
  const auto reason = [](const std::string& yaml) {
    return Job("t.py c.yaml").with_files({{"c.yaml", yaml + "\ngrad_accum: 1"}}).after(oom);
  };
  EXPECT_THAT(reason("micro_bsz: &b 8\nother: *b"), HasSubstr("YAML anchor"));
  EXPECT_THAT(reason("teacher: {micro_bsz: 8}\nstudent: {micro_bsz: 8}"),
              HasSubstr("it is not clear whether"));
  EXPECT_THAT(reason("defaults:\n  - model: big\nmicro_bsz: 8"), HasSubstr("includes other files"));
}

TEST(Config, HasLimits) {
  EXPECT_THAT(parse_config("a.json", std::string(100'000, '[')).problem, HasSubstr("nested too deeply"));
  EXPECT_THAT(parse_config("a.json", std::string(largest_config_bytes + 1, ' ')).problem, HasSubstr("1 MiB"));
}

TEST(Workers, AreHalvedDownToNone) {
  Job job("t.py --num-workers 3");
  EXPECT_EQ(job.after(Cause::host_oom), "t.py --num-workers 1");
  EXPECT_EQ(job.after(Cause::shm_exhausted), "t.py --num-workers 0");
  EXPECT_THAT(job.after(Cause::host_oom), HasSubstr("no DataLoader workers left"));
  EXPECT_THAT(Job("t.py --dataloader_num_workers 1 --dataloader_prefetch_factor 2").after(Cause::host_oom),
              HasSubstr("at least one"));
  EXPECT_THAT(Job("t.py").after(Cause::host_oom), HasSubstr("no known flag"));
}

}  // namespace
}  // namespace safelaunch::policy
