#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "safelaunch/util/units.hpp"

namespace safelaunch::attempt {

/// Merges several streams onto one console so that no line holds text from two of them.
///
/// An unfinished line, such as a prompt, is shown at once and holds the console. Other streams wait until it
/// is finished, for `patience` at most; then it is broken with a newline. A progress bar holds nobody up.
/// Each call appends what is now to be written to `out`.
class LineMerger {
 public:
  static constexpr util::Seconds patience{1};

  explicit LineMerger(bool terminal) : terminal_(terminal) {}

  /// A new stream, each of whose lines will start with `prefix`.
  size_t add_source(std::string prefix);
  void feed(size_t source, std::string_view bytes, util::Seconds now, std::string& out);
  void close(size_t source, util::Seconds now, std::string& out);
  /// Lets waiting streams through once patience has run out.
  void tick(util::Seconds now, std::string& out);
  /// Starts patience anew, for when it is we who keep the line from being finished.
  void extend(util::Seconds now) { opened_at_ = now; }
  /// Whole lines of our own, which do not wait.
  void interject(std::string_view lines, util::Seconds now, std::string& out);
  /// Writes out all that waits, and forgets the sources.
  void reset(std::string& out);

  [[nodiscard]] size_t bytes_waiting(size_t source) const { return sources_.at(source).waiting.size(); }
  [[nodiscard]] bool anyone_waits() const { return !queue_.empty(); }

 private:
  struct Source {
    std::string prefix;
    std::string waiting;
    bool closed = false;
    /// We ended its line for it, so its own next newline is spent.
    bool broken = false;
    /// The last byte that it wrote on its current line.
    char last = '\n';
  };

  [[nodiscard]] bool must_wait(size_t source, util::Seconds now) const;
  void release(util::Seconds now, std::string& out);
  void end_open_line(std::string& out);
  void make_way(std::string_view bytes, std::string& out);
  void emit(size_t source, std::string_view bytes, util::Seconds now, std::string& out);

  bool terminal_;
  std::vector<Source> sources_;
  std::deque<size_t> queue_;
  bool line_open_ = false;
  /// Whose line is open. It can outlast its source.
  std::optional<size_t> holder_;
  util::Seconds opened_at_{};
  /// The open line has been redrawn with a carriage return.
  bool is_bar_ = false;
};

}  // namespace safelaunch::attempt
