#include "safelaunch/probe/record.hpp"

#include <unistd.h>

namespace safelaunch::probe {
namespace {

/// As record.py writes it.
struct RecordHeader {
  int64_t in_use;
  uint64_t network_bytes;
};

}  // namespace

uint64_t Record::network_bytes() const {
  RecordHeader header{};
  return ::pread(memory_.get(), &header, sizeof header, 0) == sizeof header ? header.network_bytes : 0;
}

}  // namespace safelaunch::probe
