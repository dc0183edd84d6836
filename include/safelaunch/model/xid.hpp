#pragma once

#include <string_view>

namespace safelaunch::model {

enum class XidKind {
  application,  ///< the program's own fault; the GPU is sound
  hardware,     ///< the GPU, its memory or its firmware failed
  link,         ///< NVLink reported an error, which may or may not have been fatal
  harmless,     ///< bookkeeping, or the clean-up after something else
  unknown,
};

struct XidMeaning {
  XidKind kind = XidKind::unknown;
  std::string_view text;
  /// What makes the GPU usable again; empty if nothing is needed.
  std::string_view remedy;
};

XidMeaning meaning_of_xid(int code);

}  // namespace safelaunch::model
