#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace safelaunch::policy {

/// One scalar of a YAML or JSON mapping. Offsets count bytes, and include any quotes.
struct ConfigEntry {
  /// With the keys above it: "training.batch_size".
  std::string name;
  std::string value;
  size_t key_begin = 0;
  size_t value_begin = 0;
  size_t value_end = 0;
  bool quoted = false;
  /// It is in braces, where commas part the entries.
  bool in_braces = false;
  /// It has an anchor or a tag, or is an alias, so an edit would not be to this value alone.
  bool shared = false;
};

/// A config file, kept as text so that a copy differs from it only in the values that we change.
struct ConfigFile {
  /// As the command, or another config file, names it.
  std::string path;
  std::string text;
  std::vector<ConfigEntry> entries;
  /// Why it has no entries, if it could not be read.
  std::string problem;
};

inline constexpr size_t largest_config_bytes = size_t{1} << 20;

bool is_config_path(std::string_view path);
ConfigFile parse_config(std::string path, std::string text);

struct TextEdit {
  size_t begin = 0;
  size_t end = 0;
  std::string replacement;
};

TextEdit set_entry(const ConfigEntry& entry, const std::string& value);
/// Adds a key to the mapping that holds `sibling`.
TextEdit add_entry(const ConfigFile& file, const ConfigEntry& sibling, const std::string& key,
                   const std::string& value);
std::string apply_edits(std::string text, std::vector<TextEdit> edits);

}  // namespace safelaunch::policy
