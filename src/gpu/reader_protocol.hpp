#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "safelaunch/model/gpu.hpp"

// The launcher sends the reader process a request, one character. The reader answers a line at a time, so
// that when a call into the driver never returns, what came before is kept and the silence names the GPU.
namespace safelaunch::gpu {

enum class ReaderRequest : char {
  inventory = 'i',  ///< the driver, each GPU, their links and CUDA's order
  sample = 's',     ///< the driver, each GPU, and the Xids since the last sample
};

struct ReadingEnd {
  /// What the reading cost the reader.
  double cpu_seconds = 0;
};

using CudaOrder = std::vector<std::string>;
using ReaderMessage =
    std::variant<model::GpuInventory, model::Gpu, model::GpuLink, CudaOrder, model::XidEvent, ReadingEnd>;

std::string encode_message(const ReaderMessage& message);
/// Nothing for a line that is no message: the driver's libraries may print too.
std::optional<ReaderMessage> decode_message(std::string_view line);

}  // namespace safelaunch::gpu
