#include "safelaunch/policy/save_log.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "safelaunch/policy/file_kinds.hpp"
#include "safelaunch/util/nesting.hpp"

namespace safelaunch::policy {
namespace {

using model::SavedFile;
using FilesByPath = std::map<std::string, SavedFile>;

/// What a file inherits from the one whose path it takes.
void succeed(SavedFile& file, const SavedFile& before) {
  const bool same_attempt = before.attempt == file.attempt;
  const bool same_save = same_attempt && before.step == file.step && (file.step || before.unfinished);
  const bool was_whole = !before.scratch && !before.unfinished && before.damage.empty();
  file.replaced |=
      before.replaced || (was_whole && !same_save && !(same_attempt && before.rank != file.rank));
  file.shared |= same_attempt && (before.shared || before.rank != file.rank);
}

/// Down to three quarters of the limit, so that it is not needed again for the next file.
void forget_least_valuable(FilesByPath& files) {
  if (files.size() <= most_saved_files) return;
  std::vector<std::tuple<Worth, int, double, std::string>> order;
  order.reserve(files.size());
  for (const auto& [path, file] : files) order.emplace_back(worth_of(file), file.attempt, file.at, path);
  std::ranges::sort(order);
  order.resize(files.size() - (most_saved_files * 3 / 4));
  for (const auto& entry : order) files.erase(std::get<std::string>(entry));
}

}  // namespace

std::optional<FileEvent> read_file_event(std::string_view note) try {
  constexpr auto kinds =
      std::to_array<std::string_view>({"start", "write", "saved", "check", "rename", "remove", "folder",
                                       "optimizer", "trains", "loaded", "resumed"});
  const auto json = nlohmann::json::parse(util::checked_json(note));
  const auto* kind = std::ranges::find(kinds, json.at("kind").get<std::string>());
  if (kind == kinds.end()) return std::nullopt;
  FileEvent event{static_cast<FileEvent::Kind>(kind - kinds.begin()),
                  {.path = json.value("path", ""),
                   .rank = json.value("rank", 0),
                   .pid = json.value("pid", 0),
                   .at = json.value("at", 0.0),
                   .step_is_known = json.value("step_is_known", false),
                   .weights = json.value("weights", false),
                   .optimizer = json.value("optimizer", false),
                   .framework = json.value("framework", ""),
                   .scratch = json.value("scratch", false),
                   .unfinished = json.value("unfinished", false),
                   .seal = json.value("seal", "")},
                  json.value("to", "")};
  if (json.contains("step") && json["step"].is_number_integer())
    event.file.step = json["step"].get<int64_t>();
  return event;
} catch (const std::exception&) {
  return std::nullopt;
}

SaveLog::SaveLog(const std::vector<SavedFile>& earlier, int attempt, std::string node)
    : attempt_(attempt), node_(std::move(node)) {
  for (const auto& file : earlier) files_[file.path] = file;
}

void SaveLog::add(FileEvent event) {
  using enum FileEvent::Kind;
  auto& file = event.file;
  file.attempt = attempt_;
  file.node = node_;
  if (event.kind == write || event.kind == saved) {
    this->write(std::move(file), event.kind == saved);
  } else if (event.kind == rename) {
    this->rename(file.path, event.to);
  } else if (event.kind == remove) {
    take_within(file.path);
  } else if (event.kind == optimizer || event.kind == trains) {
    discount_start_up(event);
  } else if ((event.kind == folder || event.kind == loaded) && !files_.contains(file.path)) {
    put({.path = file.path, .node = node_, .attempt = attempt_, .at = file.at, .scratch = true});
  } else if (event.kind == resumed) {
    // What the run has written itself is known already.
    const auto is_own = [&](const auto& entry) {
      return !entry.second.scratch && is_within(entry.first, file.path);
    };
    file.resumed = true;
    if (std::ranges::none_of(files_, is_own)) put(std::move(file));
  }
}

void SaveLog::write(SavedFile file, bool is_finished) {
  const bool holds_state = file.weights || file.optimizer;
  if (!holds_state && is_never_checkpoint(file.path)) return;
  if (const auto found = files_.find(file.path); found != files_.end()) {
    auto& before = found->second;
    // The save that has begun opens its file, or ends.
    const bool goes_on = before.unfinished && before.attempt == attempt_ && before.pid == file.pid;
    if (goes_on && !is_finished && !file.unfinished) return;
    succeed(file, before);
  }
  const bool is_before_first_step = file.step == 0 && file.step_is_known;
  file.scratch |= is_before_first_step && !holds_state && !is_named_like_state(file.path);
  put(std::move(file));
}

void SaveLog::put(SavedFile file) {
  touched_.insert(file.path);
  files_[file.path] = std::move(file);
  if (files_.size() <= most_saved_files && touched_.size() <= 2 * most_saved_files) return;
  forget_least_valuable(files_);
  std::erase_if(touched_, [this](const std::string& path) { return !files_.contains(path); });
}

std::vector<SavedFile> SaveLog::take_within(const std::string& path) {
  std::vector<SavedFile> taken;
  for (auto entry = files_.lower_bound(path); entry != files_.end() && entry->first.starts_with(path);) {
    if (is_within(entry->first, path)) {
      taken.push_back(std::move(files_.extract(entry++).mapped()));
    } else {
      ++entry;
    }
  }
  return taken;
}

void SaveLog::rename(const std::string& from, const std::string& to) {
  auto moved = take_within(from);
  if (moved.empty()) return;
  take_within(to);
  for (auto& file : moved) {
    file.path = to + file.path.substr(from.size());
    put(std::move(file));
  }
}

/// What a job writes as it starts, it writes again in the next attempt. Only a first step proves that of a
/// file that looks like state, and only for the process that takes the step.
void SaveLog::discount_start_up(const FileEvent& event) {
  for (auto& file : files_ | std::views::values) {
    const bool is_early = !file.step || (file.step == 0 && file.step_is_known);
    if (file.attempt != attempt_ || file.resumed || !is_early) continue;
    file.scratch |= worth_of(file) <= Worth::unknown ||
                    (event.kind == FileEvent::Kind::trains && file.pid == event.file.pid);
  }
}

std::vector<SavedFile> SaveLog::touched() const {
  std::vector<SavedFile> files;
  for (const auto& [path, file] : files_) {
    if (touched_.contains(path)) files.push_back(file);
  }
  return files;
}

void merge_saves(std::vector<SavedFile>& known, std::vector<SavedFile> fresh) {
  FilesByPath files;
  for (auto& file : known) files[file.path] = std::move(file);
  for (auto& file : fresh) {
    const auto [place, is_new] = files.try_emplace(file.path, file);
    auto& other = place->second;
    if (is_new) continue;
    const bool from_two_nodes = other.attempt == file.attempt && other.node != file.node;
    // A file that was moved here keeps the attempt that wrote it.
    if (!from_two_nodes || std::tie(other.step, other.at) <= std::tie(file.step, file.at))
      other = std::move(file);
    other.shared |= from_two_nodes;
  }
  forget_least_valuable(files);
  known.clear();
  for (auto& file : files | std::views::values) known.push_back(std::move(file));
}

}  // namespace safelaunch::policy
