#include <gmock/gmock.h>

#include <csignal>

#include "../../fake_gpu/inventories.hpp"
#include "safelaunch/doctor/host_checks.hpp"
#include "safelaunch/doctor/nccl_variables.hpp"
#include "safelaunch/doctor/network_checks.hpp"
#include "safelaunch/doctor/pending_checks.hpp"
#include "safelaunch/doctor/torch_checks.hpp"

namespace safelaunch::doctor {
namespace {

using fake::gib;
using testing::HasSubstr;
using testing::StartsWith;

std::string said(const model::Check& check) {
  return std::string(name_of(check.status)) + ": " + check.detail + " | " + check.advice;
}

TorchFacts cuda_torch(const std::string& cuda) {
  return {.python = "python",
          .python_version = "3.11",
          .installed = true,
          .version = "2.5.1",
          .cuda = cuda,
          .imported = true};
}

TEST(TorchChecks, TheDriverMustKnowTorchsMajorCuda) {
  const auto gpus = gpu_facts({}, fake::gpus(1));
  EXPECT_THAT(said(check_torch_driver(cuda_torch("12.8"), gpus)), StartsWith("ok"));
  auto torch = cuda_torch("13.0");
  EXPECT_THAT(said(check_torch_driver(torch, gpus)), StartsWith("warn"));
  torch.cuda_available = false;
  EXPECT_THAT(said(check_torch_driver(torch, gpus)),
              StartsWith("fail: torch needs CUDA 13.0, and driver 550.54 runs up to 12.4"));
  torch.cuda_available = true;
  EXPECT_THAT(said(check_torch_driver(torch, gpus)), StartsWith("ok"));
  EXPECT_THAT(said(check_torch_driver(torch, {})), StartsWith("skip"));
}

TEST(TorchChecks, KernelsRunWithinAGenerationAndPtxBeyondIt) {
  const std::vector<std::tuple<std::string, int, bool>> cases = {
      {"sm_86", 89, true},       {"sm_86", 80, false},      {"sm_90", 120, false},
      {"compute_90", 120, true}, {"compute_90", 86, false}, {"compute_90a", 100, false},
      {"sm_90a", 90, true},      {"sm_100", 103, true}};
  for (const auto& [built, architecture, runs] : cases) {
    auto inventory = fake::gpus(1);
    inventory.gpus[0].architecture = architecture;
    auto torch = cuda_torch("12.4");
    torch.architectures = {built};
    EXPECT_THAT(said(check_torch_architecture(torch, gpu_facts({}, inventory))),
                StartsWith(runs ? "ok" : "fail"))
        << built << " on " << architecture;
  }
}

TEST(TorchChecks, AnOlderNcclThanTorchWasBuiltForWarns) {
  auto torch = cuda_torch("12.4");
  torch.has_nccl = true;
  torch.nccl_path = "/lib/libnccl.so.2";
  torch.nccl_built = torch.nccl_loaded = {2, 21, 5};
  EXPECT_THAT(said(check_nccl_library(torch)), StartsWith("ok: torch loads NCCL 2.21.5"));
  torch.nccl_loaded = {2, 9, 9};
  EXPECT_THAT(said(check_nccl_library(torch)), HasSubstr("but was built for 2.21.5"));
}

TEST(NcclVariables, NamesWhatIsMisspeltOrIdle) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"NCCL_P2P_DISABLED", "1", "Did you mean NCCL_P2P_DISABLE?"},
      {"NCCL_SOCKET_IFNAMES", "eth0", "Did you mean NCCL_SOCKET_IFNAME?"},
      {"nccl_debug", "INFO", "Did you mean NCCL_DEBUG?"},
      {"TORCH_NCCL_DEBUG", "INFO", "Did you mean NCCL_DEBUG?"},
      {"NCCL_HEARTBEAT_TIMEOUT_SEC", "9", "Did you mean TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC?"},
      {"NCCL_TIMEOUT", "3600", "--collective-timeout"},
      {"NCCL_IB_DISABLE", "true", "Write NCCL_IB_DISABLE=1."},
      {"NCCL_DEBUG", "debug", "is no level"}};
  for (const auto& [name, value, text] : cases) {
    EXPECT_THAT(said(check_nccl_variables({{name, value}})),
                testing::AllOf(StartsWith("warn"), HasSubstr(text)));
  }
}

TEST(NcclVariables, LeavesValidAndForeignNamesAlone) {
  const model::Environment settings = {{"NCCL_DEBUG", "info"},          {"NCCL_VERSION", "2.21"},
                                       {"NCCL_IB_HCA", "mlx5"},         {"NCCL_ASYNC_ERROR_HANDLING", "1"},
                                       {"NCCL_FASTRAK_NUM_FLOWS", "2"}, {"NCCL_", ""}};
  EXPECT_THAT(said(check_nccl_variables(settings)), StartsWith("ok: 4 set"));
}

TEST(NetworkChecks, PicksAsNcclDoes) {
  const std::vector<Interface> all = {{"lo"}, {"docker0"}, {"eth10"}, {"eth1"}, {"ib0"}};
  const std::map<std::string, std::string> picks = {
      {"", "ib0"}, {"eth1", "eth10"}, {"=eth1", "eth1"}, {"^lo,docker", "eth10"}, {"^=lo,docker", "docker0"},
      {"en", ""}};
  for (const auto& [pattern, name] : picks) {
    EXPECT_EQ(nccl_interface(all, {{"NCCL_SOCKET_IFNAME", pattern}}).value_or(Interface{}).name, name)
        << pattern;
  }
  EXPECT_EQ(nccl_interface({{"lo"}, {"docker0"}}, {})->name, "docker0");
  EXPECT_THAT(said(check_network_interface(all, {{"NCCL_SOCKET_IFNAME", "en"}})), StartsWith("fail"));
  EXPECT_THAT(said(check_network_interface(all, {{"GLOO_SOCKET_IFNAME", "eth"}})), StartsWith("fail"));
  EXPECT_THAT(said(check_network_interface({{"lo"}, {"br-1f"}, {"eno1"}}, {})),
              HasSubstr("NCCL_SOCKET_IFNAME=eno1"));
  EXPECT_THAT(said(check_network_interface({{"lo"}}, {})), StartsWith("ok"));
}

TEST(HostChecks, JudgesSpaceAndMemory) {
  EXPECT_THAT(said(check_shared_memory(true, {{"/dev/shm", gib / 16, gib / 16}}, 1)),
              HasSubstr("--shm-size"));
  EXPECT_THAT(said(check_shared_memory(true, {{"/dev/shm", 64 * gib, 0}}, 1)),
              testing::AllOf(StartsWith("fail"), HasSubstr("du -sh")));
  EXPECT_THAT(said(check_shared_memory(true, {{"/dev/shm", 64 * gib, 60 * gib}}, 8)), StartsWith("ok"));
  const model::MemoryReading plenty{512 * gib, 500 * gib};
  EXPECT_THAT(said(check_memory(plenty, {}, 8)), StartsWith("ok"));
  EXPECT_THAT(said(check_memory(plenty, {{.memory_limit_bytes = 8 * gib}}, 8)), HasSubstr("--mem"));
  EXPECT_THAT(said(check_memory({}, {}, 8)), StartsWith("skip"));
  EXPECT_THAT(said(check_disks({{"/data", 99 * gib, 0}})), StartsWith("fail"));
  EXPECT_THAT(said(check_disks({{"/data", 99 * gib, 50 * gib, true}})), HasSubstr("no inodes"));
  EXPECT_THAT(said(check_disks({})), StartsWith("skip"));
}

TEST(HostChecks, JudgesLimits) {
  EXPECT_THAT(said(check_limits({.open_files = 1024, .open_files_hard = 8192}, {}, 1)),
              HasSubstr("ulimit -n 8192"));
  EXPECT_THAT(said(check_limits({.open_files = 65536}, {{.task_limit = 512}}, 8)), HasSubstr("--pids-limit"));
  EXPECT_THAT(said(check_limits({.open_files = 65536, .address_space_bytes = gib}, {}, 1)),
              HasSubstr("ulimit -v"));
  EXPECT_THAT(said(check_limits({.open_files = 65536}, {}, 8)), StartsWith("ok"));
  EXPECT_THAT(said(check_limits({}, {}, 8)), StartsWith("skip"));
}

TEST(HostChecks, OnlyHardwareXidsOfTheJobsGpusWarn) {
  const std::vector<std::string> log = {"NVRM: Xid (PCI:0000:10:00): 31, pid=7, name=a",
                                        "NVRM: Xid (PCI:0000:11:00): 48, pid=8", "NVRM: Xid ("};
  EXPECT_THAT(said(check_logged_xids(log, gpu_facts({{"CUDA_VISIBLE_DEVICES", "0"}}, fake::gpus(2)))),
              StartsWith("ok"));
  EXPECT_THAT(said(check_logged_xids(log, gpu_facts({{"CUDA_VISIBLE_DEVICES", "1"}}, fake::gpus(2)))),
              StartsWith("warn: since boot, cuda:0 (physical GPU 1) has reported Xid 48"));
  EXPECT_THAT(said(check_logged_xids(std::nullopt, gpu_facts({}, fake::gpus(2)))), StartsWith("skip"));
}

TEST(PendingChecks, TheirThreadsTakeNoSignals) {
  const auto blocks_sigterm = in_background([] {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    return sigismember(&blocked, SIGTERM);
  });
  EXPECT_EQ(blocks_sigterm.get(), 1);
}

TEST(PendingChecks, OneThatBlocksOrThrowsIsSkippedAndHoldsUpNoOther) {
  std::promise<void> release;
  PendingChecks pending;
  pending.start("blocks", util::Seconds(0.01), [released = release.get_future().share()] {
    released.wait();
    return model::Check{"blocks", model::Check::Status::ok};
  });
  pending.start("throws", util::Seconds(300), []() -> model::Check { throw std::runtime_error("no luck"); });
  pending.start("works", util::Seconds(300),
                [] { return model::Check{"works", model::Check::Status::ok, "a\033[31mb"}; });
  const auto checks = pending.collect();
  release.set_value();
  EXPECT_THAT(said(checks.at(0)), StartsWith("skip: it did not finish"));
  EXPECT_THAT(said(checks.at(1)), StartsWith("skip: it could not run: no luck"));
  EXPECT_THAT(said(checks.at(2)), testing::AllOf(StartsWith("ok"), testing::Not(HasSubstr("\033"))));
}

}  // namespace
}  // namespace safelaunch::doctor
