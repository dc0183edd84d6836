#include "safelaunch/plan/gpu_choice.hpp"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "../../fake_gpu/inventories.hpp"
#include "safelaunch/plan/numa_binding.hpp"
#include "safelaunch/plan/visible_gpus.hpp"
#include "safelaunch/util/error.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::plan {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
constexpr auto a_neighbour = model::GpuProcess::Owner::other;

model::Environment allowing(const std::string& list) { return {{"CUDA_VISIBLE_DEVICES", list}}; }

/// The job's list, or the refusal.
std::string chosen(const GpuRequest& request, const model::Environment& inherited,
                   const model::GpuInventory& inventory = {}) {
  try {
    return util::join(choose_gpus(request, inherited, inventory).gpus.value(), ",");
  } catch (const util::UsageError& error) {
    return error.what();
  }
}

TEST(VisibleGpus, ReadsTheVariableAsTorchDoes) {
  const std::map<std::string, std::string> cases = {{"", ""},
                                                    {"2,1", "2,1"},
                                                    {"0,2,-1,1", "0,2"},
                                                    {"0,0", ""},
                                                    {"1gpu2, 3", "1,3"},
                                                    {"0,GPU-a", "0"},
                                                    {"GPU-a,GPU-b,1", "GPU-a,GPU-b"},
                                                    {"GPU-a,GPU-a", ""},
                                                    {"none", ""},
                                                    {"0,,1", "0"},
                                                    {"MIG-a,GPU-b", "MIG-a"}};
  for (const auto& [value, entries] : cases)
    EXPECT_EQ(util::join(parse_visible_devices(value), ","), entries) << value;
}

TEST(VisibleGpus, LabelsGiveBothNumbers) {
  EXPECT_EQ(model::gpu_label(visible_gpus(allowing("1,2,5,6"), fake::gpus(8)), 1), "cuda:1 (physical GPU 2)");
  EXPECT_EQ(model::gpu_label(visible_gpus(allowing("GPU-aa3,GPU-aa0"), fake::gpus(4)), 0),
            "cuda:0 (physical GPU 3)");
  EXPECT_EQ(model::gpu_label(visible_gpus(allowing("1,2"), {}), 1), "cuda:1");
}

TEST(VisibleGpus, TheListEndsAtAnEntryThatNamesNoGpuOrSeveral) {
  EXPECT_EQ(visible_gpus(allowing("1,7,0"), fake::gpus(2)).size(), 1);
  EXPECT_EQ(visible_gpus(allowing("GPU-aa1,GPU-aa,GPU-aa0"), fake::gpus(2)).size(), 1);
}

TEST(VisibleGpus, ADeviceCgroupRenumbers) {
  auto inventory = fake::gpus(2);
  inventory.gpus[0] = {.index = 0, .state = model::GpuState::inaccessible};
  EXPECT_EQ(model::gpu_label(visible_gpus(allowing("0"), inventory), 0), "cuda:0 (physical GPU 1)");
}

TEST(VisibleGpus, MixedModelsFollowCudasOrderOrStayUnmatched) {
  auto inventory = fake::gpus(2);
  inventory.gpus[1].name = "faster";
  EXPECT_EQ(visible_gpus({}, inventory)[0].physical, std::nullopt);
  inventory.fastest_first = {"GPU-aa1", "GPU-aa0"};
  EXPECT_EQ(visible_gpus({}, inventory)[0].physical, 1);
  EXPECT_EQ(visible_gpus({{"CUDA_DEVICE_ORDER", "PCI_BUS_ID"}}, inventory)[0].physical, 0);
}

TEST(GpuChoice, StaysInsideTheInheritedList) {
  EXPECT_EQ(chosen({"5,2"}, allowing("1,2,5,6")), "5,2");
  EXPECT_EQ(chosen({"1-2"}, allowing("1,2,5,6")), "1,2");
  EXPECT_EQ(chosen({"0"}, allowing("1,2")), "--gpus names GPU 0, which is not in CUDA_VISIBLE_DEVICES=1,2");
  EXPECT_THAT(chosen({"0"}, allowing("")), HasSubstr("not in CUDA_VISIBLE_DEVICES="));
  EXPECT_EQ(chosen({"1"}, allowing("MIG-x,MIG-y")), "MIG-y");
  EXPECT_EQ(chosen({"GPU-y"}, allowing("GPU-xx,GPU-yy")), "GPU-yy");
  EXPECT_EQ(chosen({"GPU-aa2"}, allowing("1,2"), fake::gpus(4)), "2");
  EXPECT_THAT(chosen({"GPU-aa3"}, allowing("1,2"), fake::gpus(4)), HasSubstr("not in CUDA_VISIBLE_DEVICES"));
}

TEST(GpuChoice, RefusesBadLists) {
  for (const char* list : {"a", "1,", "-1", "3-1", "0-99999", "1;2", "GPU-"}) {
    EXPECT_THAT(chosen({list}, {}), HasSubstr("is not a GPU number")) << list;
  }
  EXPECT_THAT(chosen({"1,GPU-aa1"}, {}, fake::gpus(2)), HasSubstr("twice"));
  EXPECT_THAT(chosen({"2"}, {}, fake::gpus(2)), HasSubstr("not one of this node's 2"));
  EXPECT_THAT(chosen({"free:0"}, {}, fake::gpus(2)), HasSubstr("write a count"));
  EXPECT_THAT(chosen({"0,1", "1"}, {}), HasSubstr("in both"));
}

TEST(GpuChoice, NamesAllAlike) {
  EXPECT_EQ(chosen({"0,GPU-aa1"}, {}, fake::gpus(2)), "GPU-aa0,GPU-aa1");
  EXPECT_THAT(chosen({"0,GPU-aa1"}, {}), HasSubstr("all by number or all by UUID"));
  auto inventory = fake::gpus(3);
  inventory.gpus[1] = {.index = 1, .state = model::GpuState::lost};
  EXPECT_EQ(chosen({"free:2"}, {}, inventory), "GPU-aa0,GPU-aa2");
  EXPECT_THAT(chosen({"0,1"}, {}, inventory), HasSubstr("physical GPU 1 has fallen off the bus"));
}

TEST(GpuChoice, SparesAreKeptOutOfTheJob) {
  EXPECT_EQ(chosen({"", "2"}, allowing("1,2,5")), "1,5");
  EXPECT_EQ(chosen({"free:2", "0"}, {}, fake::gpus(4)), "2,3");
}

TEST(GpuChoice, AsksTheDriverOnlyWhenItMust) {
  EXPECT_FALSE(choice_needs_inventory({}, {}));
  EXPECT_FALSE(choice_needs_inventory({"1", "2"}, allowing("1,2")));
  EXPECT_FALSE(choice_needs_inventory({"GPU-a"}, allowing("GPU-ab")));
  EXPECT_TRUE(choice_needs_inventory({"1"}, {}));
  EXPECT_TRUE(choice_needs_inventory({"free:1"}, allowing("1,2")));
}

TEST(GpuChoice, FreePrefersCloseGpusOfOneModel) {
  auto inventory = fake::gpus(8);
  fake::occupy(inventory, 1, 77, fake::gib, a_neighbour);
  EXPECT_EQ(chosen({"free:2"}, {}, inventory), "2,3");
  EXPECT_EQ(chosen({"free:4"}, {}, inventory), "4,5,6,7");
  inventory.gpus[3].name = "another";
  EXPECT_EQ(chosen({"free:2"}, {}, inventory), "4,5");
  EXPECT_THAT(chosen({"free:8"}, {}, inventory), HasSubstr("physical GPU 1 is in use: pid 77 holds 1"));
}

TEST(GpuChoice, FreeTakesOnlyAllowedIdleGpusAndTheBestSlowestLink) {
  EXPECT_TRUE(rc::check([] {
    auto inventory = fake::gpus(8);
    std::vector<std::string> allowed;
    unsigned usable = 0;
    for (int i = 0; i < 8; ++i) {
      const int state = *rc::gen::resize(100, rc::gen::inRange(0, 5));
      if (state != 0) allowed.push_back(std::to_string(i));
      if (state == 1) fake::occupy(inventory, i, 77, fake::gib, a_neighbour);
      if (state > 1) usable |= 1U << i;
    }
    RC_PRE(usable != 0);
    const int count = *rc::gen::resize(100, rc::gen::inRange(1, std::popcount(usable) + 1));
    const auto slowest = [&](unsigned set) {
      auto kind = model::LinkKind::nvlink;
      for (const auto& link : inventory.links) {
        if ((set >> link.first & set >> link.second & 1U) != 0) kind = std::max(kind, link.kind);
      }
      return static_cast<int>(kind);
    };
    unsigned picked = 0;
    const auto choice =
        choose_gpus({"free:" + std::to_string(count)}, allowing(util::join(allowed, ",")), inventory);
    for (const auto& id : *choice.gpus) picked |= 1U << std::stoi(id);
    RC_ASSERT(std::popcount(picked) == count && (picked & ~usable) == 0);
    for (unsigned set = 0; set < 256; ++set) {
      if ((set & ~usable) == 0 && std::popcount(set) == count) RC_ASSERT(slowest(picked) <= slowest(set));
    }
  }));
}

TEST(NumaBinding, FollowsTorchrunsModes) {
  // One socket, two nodes, each with two caches over three cores of two threads.
  model::CpuTopology topology;
  for (int id = 0; id < 12; ++id) {
    const int core = id % 6;
    topology.push_back({id, core, (core / 3 * 2) + (core % 3 > 0 ? 1 : 0), core / 3, 0});
  }
  const std::vector nodes{0, 1, 1};
  EXPECT_THAT(cpus_near_gpu(NumaMode::node, topology, nodes, 1), ElementsAre(3, 4, 5, 9, 10, 11));
  EXPECT_EQ(cpus_near_gpu(NumaMode::socket, topology, nodes, 1).size(), 12);
  EXPECT_THAT(cpus_near_gpu(NumaMode::exclusive, topology, nodes, 1), ElementsAre(3, 4, 9, 10));
  EXPECT_THAT(cpus_near_gpu(NumaMode::exclusive, topology, nodes, 2), ElementsAre(5, 11));
  EXPECT_THAT(cpus_near_gpu(NumaMode::core_complex, topology, nodes, 1), ElementsAre(4, 5, 10, 11));
  EXPECT_THAT(cpus_near_gpu(NumaMode::core_complex, topology, nodes, 2), ElementsAre(3, 9));
  EXPECT_THAT(cpus_near_gpu(NumaMode::exclusive, topology, {0, 0, 0, 0}, 0), testing::IsEmpty());
  EXPECT_THAT(cpus_near_gpu(NumaMode::node, topology, {2}, 0), testing::IsEmpty());
}

}  // namespace
}  // namespace safelaunch::plan
