#include "safelaunch/facts/gatherer.hpp"

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>

#include "safelaunch/facts/files.hpp"
#include "safelaunch/util/error.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::facts {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr const char* zip = "PK\x03\x04...PK\x05\x06";

class Gathering : public testing::Test {
 protected:
  void SetUp() override {
    // With characters that a glob would misread.
    std::string name = (fs::temp_directory_path() / "facts [a]XXXXXX").string();
    ASSERT_NE(::mkdtemp(name.data()), nullptr);
    root_ = name;
  }
  void TearDown() override { fs::remove_all(root_); }

  void begin(const std::string& command) {
    gatherer_.emplace(model::Workload{util::split(command, ' ')}, model::Environment{}, root_);
  }

  void put(const std::string& name, const std::string& text = "x") {
    fs::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }

  /// As a worker does, in sight of its probe.
  void write(const std::string& name, const std::string& text = "x", int64_t step = 5) {
    put(name, text);
    written_.push_back({.path = root_ / name, .at = ++clock_, .step = step, .step_is_known = true});
  }

  void write_trainer_checkpoint(const std::string& folder) {
    for (const auto* file : {"/rng_state_0.pth", "/rng_state_1.pth", "/optimizer.pt"})
      write(folder + file, zip);
    write(folder + "/trainer_state.json", "{\n  \"a\": {\n  }\n}\n");
  }

  [[nodiscard]] std::string started(const std::string& argv, int pid = 1) const {
    return R"({"kind":"started","rewritten":false,"pid":)" + std::to_string(pid) + R"(,"directory":")" +
           root_.string() + R"(","argv":[")" + util::join(util::split(argv, ' '), R"(",")") + R"("]})";
  }

  const policy::Facts& gather(std::vector<std::string> notes = {},
                              const policy::Adjustments& adjustments = {}) {
    model::Evidence evidence{.world_size = 2, .relaunch_notes = std::move(notes)};
    evidence.saved_files = std::exchange(written_, {});
    gatherer_->add_attempt(policy::builtin_recipes(), evidence, 0, adjustments);
    return gatherer_->facts();
  }

  std::vector<std::string> checkpoints() {
    std::vector<std::string> lines;
    for (const auto& found : gather().checkpoints) {
      lines.push_back(fs::relative(found.path, root_).string() + " " + found.format + ":" + found.defect);
    }
    return lines;
  }

  fs::path root_;
  std::vector<model::SavedFile> written_;
  double clock_ = 0;
  std::optional<Gatherer> gatherer_;
};

TEST_F(Gathering, ReadsTheCrashOfRanksThatAllFailedAlike) {
  model::Evidence evidence;
  for (const int number : {0, 1}) {
    auto& rank = evidence.ranks.emplace_back();
    rank.rank = number;
    rank.probe.emplace().crash.emplace().stack = {{.file = "torch/distributed/distributed_c10d.py"}};
  }
  begin("python train.py");
  gatherer_->add_ending(evidence, {.culprits = {0, 1}});
  EXPECT_TRUE(gatherer_->facts().crashed_in_torch_distributed);
}

TEST_F(Gathering, TellsEachKindOfHalfWrittenCheckpoint) {
  begin("t.py --output_dir out");
  for (const auto* step : {"9", "10", "11", "12", "13", "14"})
    write_trainer_checkpoint(std::string("out/checkpoint-") + step);
  fs::remove(root_ / "out/checkpoint-11/rng_state_1.pth");
  write("out/checkpoint-12/rng_state_1.pth", "PK\x03\x04...");
  write("out/checkpoint-13/trainer_state.json", "{\n  \"a\": {\n  }");
  fs::remove(root_ / "out/checkpoint-14/trainer_state.json");
  EXPECT_THAT(checkpoints(), testing::UnorderedElementsAre(
                                 "out/checkpoint-9 transformers:", "out/checkpoint-10 transformers:",
                                 "out/checkpoint-11 transformers:only 1 of 2 ranks wrote rng_state*.pth",
                                 "out/checkpoint-12 transformers:rng_state_1.pth is cut short",
                                 "out/checkpoint-13 transformers:trainer_state.json is cut short",
                                 "out/checkpoint-14 transformers:it lacks trainer_state.json"));
}

TEST_F(Gathering, IgnoresAnotherRunsCheckpointsEvenWhenHalfOverwritten) {
  begin("t.py --output_dir out");
  write_trainer_checkpoint("out/checkpoint-500");
  write_trainer_checkpoint("out/checkpoint-900");
  written_.clear();
  gather({R"({"kind":"trainer","pid":1,"output_dir":"/out","batch":1,"accumulation":1})"});
  EXPECT_THAT(checkpoints(), IsEmpty());
  write("out/checkpoint-500/model.safetensors", zip);
  EXPECT_THAT(checkpoints(), ElementsAre("out/checkpoint-500 transformers:it lacks trainer_state.json"));
  EXPECT_EQ(gatherer_->checkpointed_at(), 0);
}

TEST_F(Gathering, TellsFromItsFormatThatAFileIsCutShort) {
  using namespace std::string_literals;
  const auto header = R"({"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})"s;
  const std::vector<std::string> files = {
      zip,
      "\x80\x04K\x01."s,
      static_cast<char>(header.size()) + std::string(7, '\0') + header + "1234",
      "\x93NUMPY\x01\x00\x36\x00{'descr': '<f4', 'fortran_order': False, 'shape': (2,)}\n12345678"s,
  };
  for (const auto& whole : files) {
    begin("t.py");
    write("state.bin", whole);
    EXPECT_THAT(checkpoints(), ElementsAre("state.bin :"));
    write("state.bin", whole.substr(0, whole.size() - 1));
    EXPECT_THAT(checkpoints(), ElementsAre("state.bin :state.bin is cut short"));
  }
}

TEST_F(Gathering, AFileThatAnotherProgramHasRewrittenIsNoLongerOurs) {
  begin("t.py");
  write("last.pt", "123456789");
  written_.back().seal = "9:3421780262";
  EXPECT_THAT(checkpoints(), ElementsAre("last.pt :"));
  put("last.pt", "987654321");
  EXPECT_THAT(checkpoints(), ElementsAre("last.pt :last.pt has since been changed by another program"));
}

TEST_F(Gathering, TextIsACheckpointWhereItHoldsWeights) {
  begin("t.py");
  write("config.json", R"({"weight_decay": 0.1, "class_weights": [1, 2]})");
  write("policy.json", R"({"step": 5, "w": {"0.weight": [[0.1]]}})");
  EXPECT_THAT(checkpoints(), ElementsAre("policy.json :"));
}

TEST_F(Gathering, AFolderThatWasOnlyOpenedIsNoCheckpoint) {
  begin("t.py");
  write("checkpoints/a.log");
  written_.back().path = root_ / "checkpoints";
  EXPECT_THAT(checkpoints(), IsEmpty());
}

TEST_F(Gathering, AFileThatNoProbeSawIsAReasonForCareAndNeverOurs) {
  begin("t.py --ckpt_path state/a.bin");
  gather();
  put("train.log");
  gatherer_->look_for_unseen_saves(policy::builtin_recipes(), {});
  EXPECT_EQ(gatherer_->facts().unseen_save, "");
  put("state/a.bin", "\x01\x02");
  gatherer_->look_for_unseen_saves(policy::builtin_recipes(), {});
  EXPECT_THAT(gatherer_->facts().unseen_save, testing::HasSubstr("state/a.bin has changed"));
  EXPECT_THAT(checkpoints(), IsEmpty());
}

TEST_F(Gathering, KnowsEachFormat) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"--output_dir a", "a/v0-20260101-120000/checkpoint-5/trainer_state.json",
       "a/v0-20260101-120000/checkpoint-5 transformers:"},
      {"--output_dir b", "b/checkpoint-5/random_states_0.pkl",
       "b/checkpoint-5 accelerate:only 1 of 2 ranks wrote random_states_*.pkl"},
      {"--save c", "c/latest_checkpointed_iteration.txt", "c/latest_checkpointed_iteration.txt megatron:"},
      {"--job.dump_folder d", "d/checkpoint/step-5/.metadata", "d/checkpoint/step-5 torchtitan:"},
      {"--out_dir=e --lr_decay_iters=20", "e/ckpt.pt", "e/ckpt.pt nanogpt:"},
      {"--trainer.default_root_dir f", "f/lightning_logs/version_0/checkpoints/a.ckpt",
       "f/lightning_logs/version_0/checkpoints/a.ckpt lightning-cli:"},
      {"--anything g", "g/5/__0_0.distcp", "g/5 torch.distributed.checkpoint:it lacks .metadata"},
      {"--proj_dir h", "h/rwkv-3.pth", "h/rwkv-3.pth :"},
  };
  for (const auto& [arguments, file, expected] : cases) {
    begin("t.py " + arguments);
    write(file, "{}");
    EXPECT_THAT(checkpoints(), ElementsAre(expected));
  }
}

TEST_F(Gathering, ReadsTheConfigsThatTheCommandNames) {
  put("c.yaml", "deepspeed: ds.json\ndata: data.json\n");
  put("ds.json", "{}");
  put("data.json", "{}");
  const auto configs = read_configs({"t.py", "--config=c.yaml", "gone.yaml", "c.yaml"}, root_);
  ASSERT_EQ(configs.size(), 2U);
  EXPECT_EQ(configs[1].path, "ds.json");
}

TEST_F(Gathering, FindsTheScriptBehindAShellAndALauncher) {
  begin("bash train.sh");
  const auto& facts =
      gather({started("torchrun t.py --micro_bsz 8"), "not a note",
              started("t.py --local_rank=0 --micro_bsz 8"), started("helper.py --workers=32")});
  EXPECT_TRUE(facts.arguments_are_indirect);
  EXPECT_THAT(facts.script.arguments(), ElementsAre("t.py", "--micro_bsz", "8"));
}

TEST_F(Gathering, EditsTheCommandOnlyIfItHoldsAllOfTheScriptsArguments) {
  begin("bash train.sh --micro_bsz 8");
  EXPECT_FALSE(gather({started("t.py --micro_bsz 8")}).arguments_are_indirect);
  EXPECT_TRUE(gather({started("t.py --grad_accum 4 --micro_bsz 8")}).arguments_are_indirect);
}

TEST_F(Gathering, NeverTakesOurOwnChangeForTheUsersValue) {
  begin("t.py");
  const auto parsed = [](const std::string& value) {
    return R"({"kind":"parsed","pid":1,"options":{"--micro_bsz":")" + value + R"("}})";
  };
  EXPECT_FALSE(gather({started("t.py"), parsed("8")}).arguments_are_indirect);
  const auto& facts =
      gather({started("t.py --micro_bsz 4"), parsed("4")}, {.assignments = {{"micro_bsz", {}}}});
  EXPECT_EQ(facts.script.find({"micro_bsz"})->value, "8");
}

TEST_F(Gathering, APolicyThatCannotBeReadSaysWhy) {
  const auto fails_with = [](const std::string& text) {
    return testing::ThrowsMessage<util::UsageError>(testing::HasSubstr(text));
  };
  EXPECT_THAT([&] { read_policy(root_ / "gone.toml"); }, fails_with("No such file"));
  EXPECT_THAT([&] { read_policy(root_); }, fails_with("is a folder"));
  EXPECT_THAT([&] { read_policy("/dev/zero"); }, fails_with("256 KiB"));
}

}  // namespace
}  // namespace safelaunch::facts
