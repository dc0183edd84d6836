#include "safelaunch/plan/visible_gpus.hpp"

#include <algorithm>
#include <set>

#include "safelaunch/util/text.hpp"

namespace safelaunch::plan {
namespace {

using model::Gpu;
using model::GpuInventory;
using model::VisibleGpu;

/// The physical GPU behind each number that CUDA hands out, where that is known.
std::vector<std::optional<int>> cuda_numbering(const model::Environment& environment,
                                               const GpuInventory& inventory) {
  std::vector<std::optional<int>> order;
  std::set<std::string> models;
  for (const Gpu& gpu : inventory.gpus) {
    if (gpu.state == model::GpuState::inaccessible) continue;
    order.emplace_back(gpu.index);
    if (!gpu.name.empty()) models.insert(gpu.name);
  }
  if (models.size() <= 1 || model::lookup(environment, "CUDA_DEVICE_ORDER") == "PCI_BUS_ID") return order;
  for (size_t i = 0; i < order.size(); ++i) {
    const auto found = i < inventory.fastest_first.size()
                           ? find_by_uuid(inventory.fastest_first[i], inventory)
                           : std::nullopt;
    order[i] = found ? found->physical : std::nullopt;
  }
  return order;
}

/// A number that falls on a GPU in MIG mode gives its first instance.
VisibleGpu numbered_device(size_t number, std::optional<int> physical, const GpuInventory& inventory) {
  const Gpu* gpu = model::find_gpu(inventory, physical);
  return {std::to_string(number), physical,
          gpu == nullptr || gpu->instances.empty() ? "" : gpu->instances[0].uuid};
}

}  // namespace

std::vector<std::string> parse_visible_devices(std::string_view value) {
  const std::string_view prefix =
      value.starts_with("GPU-") || value.starts_with("MIG-") ? value.substr(0, 4) : "";
  std::vector<std::string> entries;
  for (std::string entry : util::split(value, ',')) {
    if (prefix.empty()) {
      std::string_view digits = util::trim(entry);
      if (digits.starts_with('+')) digits.remove_prefix(1);
      const auto number =
          util::parse_number<unsigned>(digits.substr(0, digits.find_first_not_of("0123456789")));
      if (!number) break;
      entry = std::to_string(*number);
    } else if (!entry.starts_with(prefix)) {
      break;
    }
    if (std::ranges::count(entries, entry) > 0) return {};
    entries.push_back(std::move(entry));
  }
  return entries;
}

std::optional<VisibleGpu> find_by_uuid(const std::string& id, const GpuInventory& inventory) {
  std::vector<VisibleGpu> matches;
  for (const Gpu& gpu : inventory.gpus) {
    if (gpu.uuid.starts_with(id)) matches.push_back({id, gpu.index});
    for (const model::MigInstance& instance : gpu.instances) {
      if (instance.uuid.starts_with(id) || instance.legacy_id == id)
        matches.push_back({id, gpu.index, instance.uuid});
    }
  }
  return matches.size() == 1 ? std::optional(matches.front()) : std::nullopt;
}

std::vector<VisibleGpu> visible_gpus(const model::Environment& environment, const GpuInventory& inventory) {
  const auto numbering = cuda_numbering(environment, inventory);
  const auto inherited = model::lookup(environment, "CUDA_VISIBLE_DEVICES");
  std::vector<VisibleGpu> visible;
  if (!inherited) {
    for (size_t i = 0; i < numbering.size(); ++i)
      visible.push_back(numbered_device(i, numbering[i], inventory));
    return visible;
  }

  const bool all_named = !inventory.gpus.empty() && std::ranges::none_of(inventory.gpus, [](const Gpu& gpu) {
    return gpu.state != model::GpuState::inaccessible &&
           (gpu.uuid.empty() || (gpu.mig && gpu.instances.empty()));
  });
  for (const std::string& entry : parse_visible_devices(*inherited)) {
    const auto number = util::parse_number<size_t>(entry);
    std::optional<VisibleGpu> device;
    if (!number) {
      device = find_by_uuid(entry, inventory);
    } else if (*number < numbering.size()) {
      device = numbered_device(*number, numbering[*number], inventory);
    }
    if (!device && (number ? !inventory.gpus.empty() : all_named)) break;
    visible.push_back(device.value_or(VisibleGpu{entry}));
  }
  return visible;
}

}  // namespace safelaunch::plan
