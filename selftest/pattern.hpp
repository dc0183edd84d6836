#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define SAFELAUNCH_ON_HOST_AND_DEVICE __host__ __device__
#else
#define SAFELAUNCH_ON_HOST_AND_DEVICE
#endif

namespace safelaunch::selftest {

/// A whole number from 1 to 2^16. Up to 256 of them add up exactly in a float, in any order, and
/// memory that was never written does not pass for one.
SAFELAUNCH_ON_HOST_AND_DEVICE inline float pattern(std::size_t index, std::uint32_t seed) {
  std::uint32_t mixed = (static_cast<std::uint32_t>(index) * 2654435761U) + (seed * 40503U);
  mixed ^= mixed >> 15U;
  mixed *= 2246822519U;
  return static_cast<float>((mixed >> 16U) + 1U);
}

}  // namespace safelaunch::selftest
