#include "safelaunch/doctor/examine.hpp"

#include <array>

#include "findings.hpp"
#include "safelaunch/doctor/host_checks.hpp"
#include "safelaunch/doctor/nccl_variables.hpp"
#include "safelaunch/doctor/network_checks.hpp"
#include "safelaunch/doctor/pci_checks.hpp"
#include "safelaunch/doctor/pending_checks.hpp"
#include "safelaunch/gpu/reader.hpp"
#include "safelaunch/host/readings.hpp"
#include "self_tests.hpp"

namespace safelaunch::doctor {
namespace {

/// For a check that only reads files or asks the resolver.
constexpr util::Seconds reading_limit{4};
constexpr util::Seconds limit_after_failure{0.1};

/// What checks share. Each of the two slow facts is bounded by its own deadlines.
struct Facts {
  Subject subject;
  std::shared_future<GpuFacts> gpu_facts;
  std::shared_future<TorchFacts> torch_facts;

  [[nodiscard]] const GpuFacts& gpus() const { return gpu_facts.get(); }
  [[nodiscard]] const TorchFacts& torch() const { return torch_facts.get(); }
  [[nodiscard]] model::Environment nccl() const {
    return read_nccl_settings(subject.environment, subject.root);
  }
  [[nodiscard]] size_t ranks() const {
    return subject.ranks.value_or(std::max<size_t>(1, gpus().visible.size()));
  }
};

std::vector<model::SpaceReading> read_disks(const Subject& subject) {
  const auto variable = [&](const char* name) { return model::lookup(subject.environment, name); };
  std::vector<model::SpaceReading> disks;
  for (const std::string& folder :
       {std::filesystem::current_path().string(), variable("TMPDIR").value_or("/tmp"),
        variable("HF_HOME").value_or(variable("HOME").value_or("/tmp"))}) {
    const auto disk = host::read_space(subject.root, folder);
    // Folders of one size are taken to be on one file system.
    if (disk && std::ranges::count(disks, disk->total_bytes, &model::SpaceReading::total_bytes) == 0)
      disks.push_back(*disk);
  }
  return disks;
}

std::optional<std::vector<std::string>> read_kernel_log(const Facts& f) {
  if (f.gpus().visible.empty()) return std::nullopt;
  host::KernelLog log(f.subject.root, host::KernelLog::From::boot);
  return log.readable() ? std::optional(log.read_new()) : std::nullopt;
}

struct Examination {
  std::string_view id;
  Check (*check)(const Facts&);
  bool needs_import = false;
};

using F = const Facts&;

/// Every check that puts no work on a GPU, in the order of the output.
constexpr std::array examinations{
    Examination{"python", [](F f) { return check_python(f.torch()); }},
    Examination{"torch-cuda", [](F f) { return check_torch_cuda(f.torch(), f.gpus()); }},
    Examination{"torch-driver", [](F f) { return check_torch_driver(f.torch(), f.gpus()); }},
    Examination{"torch-architecture", [](F f) { return check_torch_architecture(f.torch(), f.gpus()); },
                true},
    Examination{"nccl-library", [](F f) { return check_nccl_library(f.torch()); }, true},
    Examination{"nccl-variables", [](F f) { return check_nccl_variables(f.nccl()); }},
    Examination{"gpu-driver", [](F f) { return check_gpu_driver(f.gpus()); }},
    Examination{"gpu-visible", [](F f) { return check_gpu_visible(f.gpus(), f.subject.environment); }},
    Examination{"gpu-memory", [](F f) { return check_gpu_memory(f.gpus()); }},
    Examination{"gpu-health", [](F f) { return check_gpu_health(f.gpus()); }},
    Examination{"gpu-xid", [](F f) { return check_logged_xids(read_kernel_log(f), f.gpus()); }},
    Examination{"gpu-topology", [](F f) { return check_gpu_topology(f.gpus(), f.nccl()); }},
    Examination{"iommu", [](F f) { return check_iommu(f.gpus(), f.subject.root); }},
    Examination{"acs", [](F f) { return check_acs(f.gpus(), f.subject.root); }},
    Examination{"shm",
                [](F f) {
                  return check_shared_memory(std::filesystem::is_directory(f.subject.root / "dev/shm"),
                                             host::read_space(f.subject.root, "/dev/shm"), f.ranks());
                }},
    Examination{"memory",
                [](F f) {
                  return check_memory(host::read_memory(f.subject.root), host::read_cgroup(f.subject.root),
                                      f.ranks());
                }},
    Examination{"disk", [](F f) { return check_disks(read_disks(f.subject)); }},
    Examination{"ulimits",
                [](F f) {
                  return check_limits(host::read_limits(f.subject.root), host::read_cgroup(f.subject.root),
                                      f.ranks());
                }},
    Examination{"hostname", [](F) { return check_hostname(); }},
    Examination{"network-interface",
                [](F f) { return check_network_interface(read_interfaces(), f.nccl()); }},
    Examination{"infiniband",
                [](F f) {
                  return check_infiniband(f.subject.root, f.nccl(),
                                          host::read_limits(f.subject.root).locked_bytes);
                }},
};

std::vector<Check> run_examinations(const Facts& facts, util::Seconds limit,
                                    const std::function<bool(const Examination&)>& wanted) {
  PendingChecks pending;
  for (const Examination& examination : examinations) {
    if (wanted(examination))
      pending.start(std::string(examination.id), limit,
                    [facts, check = examination.check] { return check(facts); });
  }
  return pending.collect();
}

Facts find_facts(const Subject& subject, bool import_torch) {
  gpu::driver_patience(subject.environment);  // A bad value is the user's error, not a skipped check.
  Facts facts{subject, in_background([subject] {
                return gpu_facts(subject.environment, gpu::read_inventory(subject.environment));
              }),
              in_background([subject, import_torch] { return read_torch_facts(subject, import_torch); })};
  facts.gpu_facts.wait();
  // Starting a program from a dead file server blocks before any deadline of its own applies.
  if (facts.torch_facts.wait_for(subject.timeout + reading_limit) != std::future_status::ready) {
    facts.torch_facts = in_background([python = subject.python] {
      return TorchFacts{.python = python, .interruption = "did not start in time", .timed_out = true};
    });
  }
  return facts;
}

TorchFacts torch_as_the_probe_saw_it(const model::Evidence& evidence) {
  for (const model::RankEvidence& rank : evidence.ranks) {
    if (!rank.probe || !rank.probe->versions.contains("torch")) continue;
    const auto version = [&](const char* name) {
      return model::lookup(rank.probe->versions, name).value_or("");
    };
    const bool rocm = version("torch").find("rocm") != std::string::npos;
    return {
        .installed = true, .version = version("torch"), .cuda = version("cuda"), .hip = rocm ? "ROCm" : ""};
  }
  return {};
}

std::vector<std::string_view> checks_that_bear_on(const model::Diagnosis& diagnosis) {
  using enum model::Cause;
  if (diagnosis.cause == nccl_error || diagnosis.hints.contains(model::Hint::inside_nccl)) {
    return {"nccl-variables",    "gpu-health", "gpu-topology", "iommu", "acs", "shm",
            "network-interface", "infiniband"};
  }
  switch (diagnosis.cause) {
    case incompatible_stack:
      return {"torch-cuda", "torch-driver", "gpu-driver"};
    case invalid_device:
      return {"gpu-driver", "gpu-visible"};
    case gpu_hardware:
    case cuda_illegal_access:
      return {"gpu-health"};
    case collective_timeout:
      return {"nccl-variables", "gpu-health"};
    case rendezvous_failure:
      return {"hostname", "network-interface"};
    case shm_exhausted:
      return {"shm"};
    case host_oom:
      return {"memory"};
    case disk_full:
      return {"disk"};
    case resource_limit:
      return {"ulimits"};
    default:
      return {};
  }
}

}  // namespace

std::vector<Check> quick_checks(const Subject& subject) {
  return run_examinations(find_facts(subject, false), reading_limit,
                          [](const Examination& examination) { return !examination.needs_import; });
}

std::vector<Check> all_checks(const Subject& subject,
                              const std::function<void(const std::string&)>& progress) {
  progress("importing torch and asking the driver");
  const Facts facts = find_facts(subject, true);
  std::vector<Check> checks = run_examinations(facts, reading_limit, [](const Examination&) { return true; });
  SelfTests tests(subject, facts.gpus(), progress);
  checks.push_back(guarded("gpu-kernel", [&] { return tests.kernel(); }));
  checks.push_back(guarded("gpu-p2p", [&] { return tests.peer_to_peer(); }));
  checks.push_back(guarded("nccl-allreduce", [&] { return tests.all_reduce(); }));
  checks.push_back(guarded("torch-allreduce", [&] { return tests.torch_all_reduce(facts.torch()); }));
  return checks;
}

std::vector<Check> checks_after_failure(const Subject& subject, const model::Diagnosis& diagnosis,
                                        const model::Evidence& evidence) {
  auto ids = checks_that_bear_on(diagnosis);
  if (ids.empty()) return {};
  const model::GpuInventory unread{.problem = "the driver was not read during this attempt"};
  if (!evidence.gpus) std::erase(ids, "gpu-driver");
  const Facts facts{
      subject,
      in_background([gpus = gpu_facts(subject.environment, evidence.gpus ? evidence.gpus->latest : unread)] {
        return gpus;
      }),
      in_background([torch = torch_as_the_probe_saw_it(evidence)] { return torch; })};
  return run_examinations(facts, limit_after_failure, [&](const Examination& examination) {
    return std::ranges::count(ids, examination.id) > 0;
  });
}

}  // namespace safelaunch::doctor
