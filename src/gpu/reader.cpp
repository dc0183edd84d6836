#include "safelaunch/gpu/reader.hpp"

#include <fmt/format.h>

#include "reader_protocol.hpp"
#include "safelaunch/gpu/reader_process.hpp"
#include "safelaunch/util/error.hpp"

namespace safelaunch::gpu {
namespace {

/// The reader must see every GPU, in CUDA's default order.
model::Environment reader_environment(model::Environment environment) {
  environment.erase("CUDA_VISIBLE_DEVICES");
  environment.erase("CUDA_DEVICE_ORDER");
  return environment;
}

}  // namespace

util::Seconds driver_patience(const model::Environment& environment) {
  // Without persistence mode, a healthy driver takes seconds to wake eight GPUs.
  const std::string text = model::lookup(environment, "SAFELAUNCH_GPU_TIMEOUT").value_or("");
  const auto patience = util::parse_duration(text.empty() ? "20s" : text);
  if (!patience || patience->count() <= 0) {
    throw util::UsageError(fmt::format("SAFELAUNCH_GPU_TIMEOUT: '{}' is not a duration such as 20s", text));
  }
  return *patience;
}

GpuReader::GpuReader(const model::Environment& environment)
    : patience_(driver_patience(environment)),
      process_({"/proc/self/exe", std::string(reader_argument)}, reader_environment(environment)) {}

Reading GpuReader::inventory() { return read(static_cast<char>(ReaderRequest::inventory)); }

Reading GpuReader::sample() { return read(static_cast<char>(ReaderRequest::sample)); }

Reading GpuReader::read(char request) {
  if (!unfinished_) {
    unfinished_.emplace().inventory.driver = model::DriverState::unresponsive;
    gpus_answered_ = 0;
    process_.send({&request, 1});
  }
  model::GpuInventory& inventory = unfinished_->inventory;
  auto deadline = util::deadline_in(patience_);
  while (std::chrono::steady_clock::now() < deadline) {
    const auto line = process_.read_line(deadline);
    if (!line) break;
    auto message = decode_message(*line);
    if (!message) continue;
    deadline = util::deadline_in(patience_);
    if (auto* driver = std::get_if<model::GpuInventory>(&*message)) {
      inventory = std::move(*driver);
    } else if (auto* gpu = std::get_if<model::Gpu>(&*message)) {
      if (gpus_answered_ < inventory.gpus.size()) inventory.gpus[gpus_answered_++] = std::move(*gpu);
    } else if (const auto* link = std::get_if<model::GpuLink>(&*message)) {
      inventory.links.push_back(*link);
    } else if (auto* order = std::get_if<CudaOrder>(&*message)) {
      inventory.fastest_first = std::move(*order);
    } else if (const auto* xid = std::get_if<model::XidEvent>(&*message)) {
      unfinished_->xids.push_back(*xid);
    } else {
      unfinished_->cost = util::Seconds(std::get<ReadingEnd>(*message).cpu_seconds);
      return *std::exchange(unfinished_, std::nullopt);
    }
  }

  Reading partial{inventory, std::exchange(unfinished_->xids, {})};
  if (!alive()) {
    partial.inventory.driver = model::DriverState::failed;
    partial.inventory.problem = "the NVIDIA driver's library crashed";
    return partial;
  }
  partial.inventory.driver = model::DriverState::unresponsive;
  partial.inventory.problem =
      fmt::format("the NVIDIA driver did not answer within {}", util::format_duration(patience_));
  if (gpus_answered_ < inventory.gpus.size()) {
    partial.inventory.gpus[gpus_answered_].state = model::GpuState::unresponsive;
    partial.inventory.problem += fmt::format(" about physical GPU {}", gpus_answered_);
  }
  return partial;
}

model::GpuInventory read_inventory(const model::Environment& environment) {
  try {
    return GpuReader(environment).inventory().inventory;
  } catch (const std::system_error& error) {
    return {model::DriverState::failed,
            fmt::format("the NVIDIA driver could not be asked ({})", error.what())};
  }
}

}  // namespace safelaunch::gpu
