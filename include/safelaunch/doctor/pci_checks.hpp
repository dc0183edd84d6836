#pragma once

#include <filesystem>

#include "safelaunch/doctor/gpu_checks.hpp"

// Settings that make peer-to-peer copies over PCIe slow, hang or go wrong while the driver still offers them.
namespace safelaunch::doctor {

model::Check check_iommu(const GpuFacts& gpus, const std::filesystem::path& root);
model::Check check_acs(const GpuFacts& gpus, const std::filesystem::path& root);

}  // namespace safelaunch::doctor
