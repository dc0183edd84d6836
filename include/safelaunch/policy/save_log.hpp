#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "safelaunch/model/training.hpp"

namespace safelaunch::policy {

/// What a worker is about to do with a file, or has done, as the probe's files.py tells it.
struct FileEvent {
  enum class Kind {
    start,      ///< a Python has started
    write,      ///< it opens a file to write, or begins a save
    saved,      ///< it has finished a save
    check,      ///< it is about to replace the file in one stroke, and `saved` follows
    rename,     ///< a file or a folder, to `to`
    remove,     ///< the same
    folder,     ///< it makes one
    optimizer,  ///< it has made its first optimizer
    trains,     ///< it finishes its first step
    loaded,     ///< it has read the file, and put it into a model where it is a model's state
    resumed,    ///< it has taken its optimizer's state from the file
  };

  Kind kind = Kind::start;
  model::SavedFile file;
  std::string to;
};

/// Nothing for a note that cannot be read.
std::optional<FileEvent> read_file_event(std::string_view note);

/// A run remembers this many files. Those that are least likely to hold its training give way first.
inline constexpr size_t most_saved_files = 8192;

/// Follows one node's files through one attempt.
class SaveLog {
 public:
  /// `earlier` are the run's, which this attempt may move or replace.
  SaveLog(const std::vector<model::SavedFile>& earlier, int attempt, std::string node);

  void add(FileEvent event);
  /// Those that this attempt wrote or moved, and did not remove.
  [[nodiscard]] std::vector<model::SavedFile> touched() const;

 private:
  void write(model::SavedFile file, bool is_finished);
  void rename(const std::string& from, const std::string& to);
  std::vector<model::SavedFile> take_within(const std::string& path);
  void put(model::SavedFile file);
  void discount_start_up(const FileEvent& event);

  int attempt_;
  std::string node_;
  std::map<std::string, model::SavedFile> files_;
  std::set<std::string> touched_;
};

/// Adds `fresh` to `known`. Of two for one path, the later one stands.
void merge_saves(std::vector<model::SavedFile>& known, std::vector<model::SavedFile> fresh);

}  // namespace safelaunch::policy
