#pragma once

#include <array>
#include <string>
#include <string_view>

namespace safelaunch::watchdog {

/// What some output says about progress. A greater one outweighs a lesser.
enum class Said {
  nothing,  ///< blank, or about waiting
  again,    ///< a recent line but for its time of day, or a new one that may be about waiting
  news,
};

/// Judges one stream's output, at a cost that does not grow with its volume.
class Chatter {
 public:
  Said feed(std::string_view bytes);
  /// The stream has stopped in a line such as "Overwrite? [y/N] ".
  [[nodiscard]] bool ends_in_prompt() const;

 private:
  Said judge(std::string_view line);

  std::array<size_t, 64> recent_{};
  size_t next_ = 0;
  std::string unfinished_;
  bool redrawing_ = false;
};

}  // namespace safelaunch::watchdog
