#include "safelaunch/facts/checkpoints.hpp"

#include <fmt/format.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "safelaunch/util/text.hpp"

namespace safelaunch::facts {
namespace {

namespace fs = std::filesystem;

/// Seconds since 1970; 0 for what does not exist.
double modified_at(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return 0;
  return static_cast<double>(status.st_mtim.tv_sec) + static_cast<double>(status.st_mtim.tv_nsec) / 1e9;
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool name_matches(const std::string& pattern, const fs::path& path) {
  return ::fnmatch(pattern.c_str(), path.filename().c_str(), 0) == 0;
}

/// Unlike glob(3), this takes `folder` literally, whatever characters it holds.
std::vector<fs::path> matches_below(const fs::path& folder, const std::string& pattern) {
  std::vector<fs::path> found = {folder};
  for (const auto& part : util::split(pattern, '/')) {
    std::vector<fs::path> deeper;
    for (const auto& parent : found) {
      std::error_code error;
      for (fs::directory_iterator entry(parent, error); !error && entry != fs::directory_iterator();
           entry.increment(error)) {
        if (name_matches(part, entry->path())) deeper.push_back(entry->path());
      }
    }
    found = std::move(deeper);
  }
  return found;
}

/// Of a folder, the time of the newest file in it or one level down.
double newest_content(const fs::path& path, int depth = 2) {
  if (!is_folder(path)) return modified_at(path);
  double newest = 0;
  if (depth == 0) return newest;
  for (const auto& child : matches_below(path, "*"))
    newest = std::max(newest, newest_content(child, depth - 1));
  return newest;
}

/// Whether a file's own format shows that its writer was stopped: torch.save writes a zip archive, whose
/// directory comes last, and JSON ends in a bracket.
bool is_cut_short(const fs::path& path) {
  if (is_folder(path)) return false;
  // Opening a FIFO would wait for a writer.
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return true;
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const std::streamoff size = file.tellg();
  if (size <= 0) return true;
  const auto read_at = [&](std::streamoff offset, std::streamoff length) {
    std::string bytes(static_cast<size_t>(length), '\0');
    file.seekg(offset).read(bytes.data(), length);
    return bytes;
  };
  const auto tail_length = std::min<std::streamoff>(size, 1024);
  const std::string tail = read_at(size - tail_length, tail_length);
  if (path.extension() == ".json") {
    // In indented JSON an inner bracket is never first on its line.
    const auto end = util::trim(tail);
    return !(end.ends_with('}') || end.ends_with(']')) || end.ends_with("  }") || end.ends_with("  ]");
  }
  return read_at(0, std::min<std::streamoff>(size, 4)) == "PK\x03\x04" &&
         tail.find("PK\x05\x06") == std::string::npos;
}

std::string defect_of(const fs::path& path, const policy::CheckpointFormat& format,
                      const CheckpointSearch& search) {
  if (format.marker.empty()) return is_cut_short(path) ? "the file is cut short" : "";
  // An older marker is that of another run's checkpoint, which this run was overwriting.
  if (modified_at(path / format.marker) < search.since) return "it lacks " + format.marker;
  auto files = format.per_rank.empty() ? std::vector<fs::path>() : matches_below(path, format.per_rank);
  std::erase_if(files, [&](const fs::path& file) { return modified_at(file) < search.since; });
  if (!files.empty() && std::ssize(files) < search.world_size) {
    return fmt::format("only {} of {} ranks wrote {}", files.size(), search.world_size, format.per_rank);
  }
  files.push_back(path / format.marker);
  std::ranges::copy(matches_below(path, "*.pt"), std::back_inserter(files));
  const auto broken = std::ranges::find_if(files, is_cut_short);
  return broken != files.end() ? broken->filename().string() + " is cut short" : "";
}

bool applies(const policy::CheckpointFormat& format, const policy::Script& script) {
  return format.when.empty() || script.any_enabled(format.when);
}

std::set<fs::path> folders_for(const policy::CheckpointFormat& format, const CheckpointSearch& search) {
  std::set<fs::path> folders;
  for (const auto& name : format.directory) {
    const auto* setting = search.script.find({name});
    if (setting != nullptr && setting->enabled())
      folders.insert((search.directory / setting->value).lexically_normal());
    if (name == "output_dir") folders.insert(search.trainer_folders.begin(), search.trainer_folders.end());
  }
  if (format.directory.empty()) folders.insert(search.directory);
  return folders;
}

using Found = std::map<fs::path, policy::Checkpoint>;

void find_in_format(const policy::CheckpointFormat& format, const CheckpointSearch& search, Found& found) {
  for (const auto& folder : folders_for(format, search)) {
    for (const auto& pattern : format.patterns) {
      for (const auto& path : matches_below(folder, pattern)) {
        const bool has_marker = !format.marker.empty() && modified_at(path / format.marker) >= search.since;
        if (!format.marker.empty() && !is_folder(path)) continue;
        // Formats share patterns, so one that lacks its marker yields to a later one that has its own.
        const auto known = found.find(path);
        if (known != found.end() && !(has_marker && known->second.defect.starts_with("it lacks"))) continue;
        double written_at = has_marker ? modified_at(path / format.marker) : newest_content(path);
        if (written_at == 0 && !format.marker.empty()) written_at = modified_at(path);
        if (written_at < search.since) continue;
        found[path] = {format.name, path.string(), folder.string(), written_at,
                       defect_of(path, format, search)};
      }
    }
  }
}

/// A file that the probe saw being saved. It may have been renamed since.
void add_saved(const policy::SavedFile& saved, const CheckpointSearch& search, Found& found) {
  const fs::path path = saved.path;
  const auto holder = found.find(path.parent_path());
  if (found.contains(path) || (holder != found.end() && holder->second.defect.empty())) return;
  policy::Checkpoint checkpoint{
      .path = saved.path, .directory = path.parent_path().string(), .written_at = saved.at};
  for (const auto& format : search.formats) {
    const bool fits = std::ranges::any_of(format.patterns,
                                          [&](const auto& pattern) { return name_matches(pattern, path); });
    if (!fits || !format.marker.empty() || !applies(format, search.script) || modified_at(path) == 0)
      continue;
    checkpoint.format = format.name;
    checkpoint.defect = defect_of(path, format, search);
    break;
  }
  found[path] = checkpoint;
}

}  // namespace

std::vector<policy::Checkpoint> find_checkpoints(const CheckpointSearch& search) {
  Found found;
  for (const auto& format : search.formats) {
    if (applies(format, search.script)) find_in_format(format, search, found);
  }
  for (const auto& saved : search.saved) add_saved(saved, search, found);
  std::vector<policy::Checkpoint> checkpoints;
  checkpoints.reserve(found.size());
  for (auto& [path, checkpoint] : found) checkpoints.push_back(std::move(checkpoint));
  // Where file times are too coarse to tell, checkpoint-10 still comes after checkpoint-9.
  std::ranges::sort(checkpoints, {}, [](const auto& checkpoint) {
    return std::tuple(checkpoint.written_at, checkpoint.path.size(), std::string_view(checkpoint.path));
  });
  return checkpoints;
}

}  // namespace safelaunch::facts
