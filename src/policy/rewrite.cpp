#include "safelaunch/policy/rewrite.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "safelaunch/util/text.hpp"

namespace safelaunch::policy {
namespace {

const Setting* in_force(const Script& script, const std::string& name) {
  const auto* setting = name.empty() ? nullptr : script.given({name});
  return setting != nullptr && setting->name == name ? setting : nullptr;
}

/// A setting's own words in the form of `sibling`, or as `--name value` if there is none.
std::vector<std::string> words_for(const Assignment& assignment, const Setting* sibling) {
  const bool joined = sibling != nullptr && sibling->source == Setting::Source::argument;
  std::string spelling = assignment.spelling;
  if (!spelling.starts_with('-') && !(joined && !sibling->spelling.starts_with('-')))
    spelling = "--" + spelling;
  if (joined) return {spelling + "=" + assignment.value};
  return {spelling, assignment.value};
}

class Rewriter {
 public:
  explicit Rewriter(const Script& script)
      : script_(script), words_(script.arguments()), edits_(script.configs().size()) {}

  void assign(const std::string& name, const Assignment& assignment) {
    const auto* current = in_force(script_, name);
    const auto* sibling = in_force(script_, assignment.beside);
    const bool sibling_in_file = sibling != nullptr && !sibling->on_command_line();
    // A value that only some other file holds, such as DeepSpeed's, does not reach the script's parser.
    bool reaches_script = current != nullptr && assignment.beside.empty();
    for (const auto& setting : script_.settings()) {
      if (current == nullptr || setting.name != name || setting.source == Setting::Source::parser) continue;
      if (setting.value == current->value) set(setting, assignment.value);
      reaches_script |= setting.on_command_line() || (sibling_in_file && setting.index == sibling->index);
    }
    if (reaches_script) return;
    if (sibling_in_file) {
      const auto& file = script_.configs()[sibling->index];
      edits_[sibling->index].push_back(add_entry(file, file.entries[sibling->entry], name, assignment.value));
    } else {
      std::ranges::move(words_for(assignment, sibling), std::back_inserter(added_));
      if (sibling != nullptr) last_sibling_ = std::max(last_sibling_.value_or(0), sibling->index);
    }
  }

  Rewritten finish(const std::string& folder) {
    Rewritten result;
    // A file comes after the one that names it, so going backwards carries each new path up in time.
    for (size_t i = edits_.size(); i-- > 0;) {
      if (edits_[i].empty()) continue;
      const auto& file = script_.configs()[i];
      const auto copy =
          (std::filesystem::path(folder) / std::to_string(i) / std::filesystem::path(file.path).filename())
              .string();
      result.files[copy] = apply_edits(file.text, edits_[i]);
      for (const auto& setting : script_.settings()) {
        if (setting.value == file.path && setting.source != Setting::Source::parser) set(setting, copy);
      }
    }
    // Words after a later "--" would not be read as options.
    const auto end =
        last_sibling_ ? std::find(words_.begin() + static_cast<ptrdiff_t>(*last_sibling_), words_.end(), "--")
                      : words_.end();
    words_.insert(end, added_.begin(), added_.end());
    result.arguments = std::move(words_);
    return result;
  }

 private:
  void set(const Setting& setting, const std::string& value) {
    if (setting.source == Setting::Source::config) {
      edits_[setting.index].push_back(
          set_entry(script_.configs()[setting.index].entries[setting.entry], value));
    } else if (setting.source == Setting::Source::next_argument || setting.spelling.empty()) {
      words_[setting.index] = value;
    } else {
      words_[setting.index] = setting.spelling + "=" + value;
    }
  }

  const Script& script_;
  std::vector<std::string> words_;
  std::vector<std::string> added_;
  std::optional<size_t> last_sibling_;
  std::vector<std::vector<TextEdit>> edits_;
};

}  // namespace

Rewritten rewrite(const Script& script, const Assignments& assignments, const std::string& copies_folder) {
  Rewriter rewriter(script);
  for (const auto& [name, assignment] : assignments) rewriter.assign(name, assignment);
  return rewriter.finish(copies_folder);
}

std::string describe(const Script& script, const std::string& name, const Assignment& assignment) {
  const auto* place = in_force(script, name);
  if (place == nullptr) place = in_force(script, assignment.beside);
  if (place != nullptr && !place->on_command_line()) {
    return fmt::format("{}: {} in {}", place->name == name ? place->spelling : name, assignment.value,
                       script.configs()[place->index].path);
  }
  return util::shell_join(words_for(assignment, place));
}

}  // namespace safelaunch::policy
