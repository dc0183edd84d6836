#include "safelaunch/plan/gpu_choice.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "safelaunch/plan/free_gpus.hpp"
#include "safelaunch/plan/visible_gpus.hpp"
#include "safelaunch/util/error.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::plan {
namespace {

using model::VisibleGpu;

constexpr std::string_view free_prefix = "free:";
constexpr unsigned highest_gpu_number = 1023;

bool is_gpu_uuid(std::string_view entry) {
  return entry.size() > 4 && (entry.starts_with("GPU-") || entry.starts_with("MIG-"));
}

/// "0,2-4" or UUIDs, with ranges spelt out.
std::vector<std::string> parse_gpu_list(std::string_view option, std::string_view text) {
  std::vector<std::string> entries;
  for (const std::string& piece : util::split(text, ',')) {
    const std::string_view entry = util::trim(piece);
    if (is_gpu_uuid(entry)) {
      entries.emplace_back(entry);
      continue;
    }
    const size_t dash = entry.find('-');
    const auto first = util::parse_number<unsigned>(entry.substr(0, dash));
    const auto last =
        dash == std::string_view::npos ? first : util::parse_number<unsigned>(entry.substr(dash + 1));
    if (!first || !last || *first > *last || *last > highest_gpu_number) {
      throw util::UsageError(
          fmt::format("{} {}: '{}' is not a GPU number up to {}, a range such as 0-3, or a UUID", option,
                      text, entry, highest_gpu_number));
    }
    for (unsigned number = *first; number <= *last; ++number) entries.push_back(std::to_string(number));
  }
  return entries;
}

bool same_device(const VisibleGpu& a, const VisibleGpu& b) {
  return a.id == b.id || (a.physical && a.physical == b.physical && a.mig_uuid == b.mig_uuid);
}

/// The GPUs that the job may choose from.
class AllowedGpus {
 public:
  AllowedGpus(const model::Environment& environment, const model::GpuInventory& inventory)
      : variable_(visibility_variable(environment)),
        inherited_(model::lookup(environment, variable_)),
        inventory_(inventory) {
    model::Environment as_cuda = environment;
    if (inherited_) as_cuda["CUDA_VISIBLE_DEVICES"] = *inherited_;
    devices_ = visible_gpus(as_cuda, inventory);
  }

  [[nodiscard]] bool known() const { return inherited_ || !inventory_.gpus.empty(); }
  [[nodiscard]] const std::vector<VisibleGpu>& devices() const { return devices_; }

  /// As devices(), but with every MIG instance of a GPU where no list was inherited.
  [[nodiscard]] std::vector<VisibleGpu> with_instances() const {
    if (inherited_) return devices_;
    std::vector<VisibleGpu> all;
    for (const VisibleGpu& device : devices_) {
      if (device.mig_uuid.empty()) {
        all.push_back(device);
        continue;
      }
      for (const auto& instance : model::find_gpu(inventory_, device.physical)->instances) {
        all.push_back({instance.uuid, device.physical, instance.uuid});
      }
    }
    return all;
  }

  [[nodiscard]] std::vector<VisibleGpu> resolve_list(std::string_view option, std::string_view text) const {
    std::vector<VisibleGpu> chosen;
    for (const std::string& entry : parse_gpu_list(option, text)) {
      const auto device = resolve(entry);
      if (!device) throw util::UsageError(fmt::format("{} names GPU {}, {}", option, entry, why_unknown()));
      if (std::ranges::any_of(chosen, [&](const VisibleGpu& other) { return same_device(*device, other); })) {
        throw util::UsageError(fmt::format("{} {} names GPU {} twice", option, text, entry));
      }
      chosen.push_back(*device);
    }
    return chosen;
  }

 private:
  [[nodiscard]] std::optional<VisibleGpu> resolve(const std::string& entry) const {
    if (!known()) return VisibleGpu{entry};
    if (const auto place = util::parse_number<size_t>(entry); place && lists_uuids()) {
      return *place < devices_.size() ? std::optional(devices_[*place]) : std::nullopt;
    }
    const auto named = is_gpu_uuid(entry) ? find_by_uuid(entry, inventory_) : std::nullopt;
    if (named && !inherited_) return named;
    std::vector<VisibleGpu> matches;
    std::ranges::copy_if(devices_, std::back_inserter(matches), [&](const VisibleGpu& device) {
      return same_device(named.value_or(VisibleGpu{entry}), device) ||
             (is_gpu_uuid(entry) && device.id.starts_with(entry));
    });
    return matches.size() == 1 ? std::optional(matches.front()) : std::nullopt;
  }

  [[nodiscard]] bool lists_uuids() const { return !devices_.empty() && is_gpu_uuid(devices_.front().id); }

  [[nodiscard]] std::string why_unknown() const {
    if (!inherited_)
      return fmt::format("which is not one of this node's {} (see nvidia-smi -L)", devices_.size());
    return fmt::format("which is not in {}={}", variable_, *inherited_);
  }

  std::string variable_;
  std::optional<std::string> inherited_;
  const model::GpuInventory& inventory_;
  std::vector<VisibleGpu> devices_;
};

size_t free_count(std::string_view request) {
  const auto count = util::parse_number<size_t>(request.substr(free_prefix.size()));
  if (!count || *count == 0)
    throw util::UsageError(fmt::format("--gpus {}: write a count, as in free:2", request));
  return *count;
}

/// CUDA reads a list of one kind only, and skips a lost GPU when it numbers the others.
void name_alike(std::vector<VisibleGpu>& job, std::vector<VisibleGpu>& spares,
                const model::GpuInventory& inventory) {
  const auto has_uuid = [](const std::vector<VisibleGpu>& devices) {
    return std::ranges::any_of(devices, is_gpu_uuid, &VisibleGpu::id);
  };
  const bool numbers_unsafe =
      std::ranges::count(inventory.gpus, model::GpuState::lost, &model::Gpu::state) > 0;
  if (!has_uuid(job) && !has_uuid(spares) && !numbers_unsafe) return;
  for (auto* devices : {&job, &spares}) {
    for (VisibleGpu& device : *devices) {
      if (is_gpu_uuid(device.id)) continue;
      const model::Gpu* gpu = model::find_gpu(inventory, device.physical);
      if (gpu == nullptr || gpu->uuid.empty()) {
        const std::string fault = gpu == nullptr ? "" : model::gpu_fault(*gpu);
        throw util::UsageError(
            fault.empty() ? "name the GPUs all by number or all by UUID"
                          : fmt::format("physical GPU {} {}; leave it out of --gpus", gpu->index, fault));
      }
      device.id = device.mig_uuid.empty() ? gpu->uuid : device.mig_uuid;
    }
  }
}

std::vector<std::string> ids_of(const std::vector<VisibleGpu>& devices) {
  std::vector<std::string> ids;
  std::ranges::transform(devices, std::back_inserter(ids), &VisibleGpu::id);
  return ids;
}

}  // namespace

std::string visibility_variable(const model::Environment& inherited) {
  return model::lookup(inherited, "HIP_VISIBLE_DEVICES").value_or("").empty() ? "CUDA_VISIBLE_DEVICES"
                                                                              : "HIP_VISIBLE_DEVICES";
}

bool choice_needs_inventory(const GpuRequest& request, const model::Environment& inherited) {
  if (request.gpus.starts_with(free_prefix)) return true;
  const auto allowed = model::lookup(inherited, visibility_variable(inherited));
  if (!allowed) return !request.gpus.empty() || !request.spares.empty();
  return std::ranges::any_of(
      util::split(request.gpus + "," + request.spares, ','), [&](const std::string& entry) {
        return is_gpu_uuid(util::trim(entry)) && allowed->find(util::trim(entry)) == std::string::npos;
      });
}

GpuChoice choose_gpus(const GpuRequest& request, const model::Environment& inherited,
                      const model::GpuInventory& inventory) {
  GpuChoice choice;
  choice.narrowed = !request.gpus.empty() || !request.spares.empty();
  choice.physical_order = choice.narrowed && !inherited.contains(visibility_variable(inherited)) &&
                          !inherited.contains("CUDA_DEVICE_ORDER");
  model::Environment environment = inherited;
  if (choice.physical_order) environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  const AllowedGpus allowed(environment, inventory);
  if (!choice.narrowed) {
    if (allowed.known()) choice.gpus = ids_of(allowed.devices());
    return choice;
  }

  auto spares = allowed.resolve_list("--spare-gpus", request.spares);
  const auto is_spare = [&](const VisibleGpu& device) {
    return std::ranges::any_of(spares, [&](const VisibleGpu& spare) { return same_device(device, spare); });
  };
  std::vector<VisibleGpu> job;
  if (request.gpus.starts_with(free_prefix)) {
    const size_t count = free_count(request.gpus);
    if (inventory.gpus.empty()) {
      throw util::UsageError(
          fmt::format("--gpus {} cannot tell which GPUs are free: {}", request.gpus,
                      inventory.problem.empty() ? "the driver lists none" : inventory.problem));
    }
    job = allowed.with_instances();
    std::erase_if(job, is_spare);
    job = pick_free_gpus(count, job, inventory);
  } else if (!request.gpus.empty()) {
    job = allowed.resolve_list("--gpus", request.gpus);
    if (const auto both = std::ranges::find_if(job, is_spare); both != job.end()) {
      throw util::UsageError(fmt::format("GPU {} is in both --gpus and --spare-gpus", both->id));
    }
  } else {
    job = allowed.devices();
    std::erase_if(job, is_spare);
    if (job.empty())
      throw util::UsageError("--spare-gpus leaves the job no known GPU; name its own with --gpus");
  }
  name_alike(job, spares, inventory);
  choice.gpus = ids_of(job);
  choice.spares = ids_of(spares);
  return choice;
}

model::Environment variables_showing(const std::vector<std::string>& gpus, const GpuChoice& choice,
                                     const model::Environment& inherited) {
  model::Environment variables = {{"CUDA_VISIBLE_DEVICES", util::join(gpus, ",")}};
  variables[visibility_variable(inherited)] = util::join(gpus, ",");
  if (choice.physical_order) variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  return variables;
}

model::Environment showing(const std::vector<std::string>& gpus, const GpuChoice& choice,
                           const model::Environment& environment) {
  auto shown = variables_showing(gpus, choice, environment);
  shown.insert(environment.begin(), environment.end());
  return shown;
}

}  // namespace safelaunch::plan
