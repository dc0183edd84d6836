#pragma once

#include <array>
#include <cstdint>

// A worker's record in shared memory: a header, and then a ring of the latest batches.

namespace safelaunch::probe {

enum class Clock : int64_t { none, counts_from_one, counts_from_elsewhere, misses_steps };

/// The probe's record.py names these fields in the same order.
struct RecordHeader {
  int64_t in_use;
  uint64_t network_bytes;
  uint64_t background_network_bytes;
  Clock clock;
  int64_t steps_at_start;
  int64_t steps;
  int64_t total_steps;
  /// On the monotonic clock.
  int64_t step_ended_ns;
  int64_t step_length_ns;
  int64_t samples_per_step;
  /// Batches are numbered from 1, and 0 is none.
  int64_t batches;
  int64_t batch_in_use;
  int64_t batches_ahead;
  int64_t training_dataset;
};

struct BatchSlot {
  int64_t number;
  int64_t dataset;
  int64_t samples;
  int32_t index_count;
  /// Negative while the batch is loading.
  int32_t shapes_size;
  /// A line for each tensor: its name, a tab, and its sizes with a comma after each.
  std::array<char, 480> shapes;
  std::array<int64_t, 512> indices;
};

inline constexpr int64_t slot_count = 256;

struct RecordLayout {
  RecordHeader header;
  std::array<BatchSlot, slot_count> slots;
};

}  // namespace safelaunch::probe
