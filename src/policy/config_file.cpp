#include "safelaunch/policy/config_file.hpp"

#include <fmt/format.h>
#include <re2/re2.h>
#include <yaml.h>

#include <algorithm>
#include <optional>

#include "safelaunch/util/nesting.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::policy {
namespace {

/// Each entry's name repeats the keys above it, so a small file could take gigabytes.
constexpr size_t most_name_bytes = size_t{16} << 20;

/// libyaml refuses every surrogate, even the pair that Python's json writes for an emoji. What stands in for
/// one has its length, so offsets hold for the original text.
std::string without_surrogates(std::string text) {
  static const RE2 surrogate(R"(\\u[dD][89a-fA-F][[:xdigit:]]{2})", RE2::Latin1);
  RE2::GlobalReplace(&text, surrogate, R"(\\ufffd)");
  return text;
}

/// libyaml's events, with its positions, which count characters, turned into bytes. It reads JSON too.
class YamlEvents {
 public:
  explicit YamlEvents(std::string_view text) : text_(text), byte_(text.starts_with("\xef\xbb\xbf") ? 3 : 0) {
    yaml_parser_initialize(&parser_);
    yaml_parser_set_encoding(&parser_, YAML_UTF8_ENCODING);
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(text.data()) + byte_,
                                 text.size() - byte_);
  }
  YamlEvents(const YamlEvents&) = delete;
  YamlEvents& operator=(const YamlEvents&) = delete;
  ~YamlEvents() {
    yaml_event_delete(&event_);
    yaml_parser_delete(&parser_);
  }

  const yaml_event_t* next() {
    yaml_event_delete(&event_);
    return yaml_parser_parse(&parser_, &event_) != 0 ? &event_ : nullptr;
  }

  [[nodiscard]] std::string problem() const {
    return fmt::format("line {}: {}", parser_.problem_mark.line + 1,
                       parser_.problem != nullptr ? parser_.problem : "not YAML or JSON");
  }

  /// Marks must be asked for in their order.
  size_t offset_of(const yaml_mark_t& mark) {
    for (; character_ < mark.index && byte_ < text_.size(); ++character_) {
      ++byte_;
      while (byte_ < text_.size() && (static_cast<unsigned char>(text_[byte_]) & 0xc0U) == 0x80) ++byte_;
    }
    return byte_;
  }

 private:
  std::string_view text_;
  size_t byte_;
  size_t character_ = 0;
  yaml_parser_t parser_{};
  yaml_event_t event_{};
};

/// Collects the scalars that are reached through mappings alone.
class EntryCollector {
 public:
  explicit EntryCollector(YamlEvents& events) : events_(events) {}

  void open(bool is_mapping, bool in_braces, bool anchored) {
    Level level{.collects = is_mapping, .in_braces = in_braces, .shared = anchored};
    if (!levels_.empty()) {
      const auto& parent = levels_.back();
      level.collects = is_mapping && parent.collects && parent.key;
      level.prefix = parent.prefix + parent.key.value_or("") + ".";
      level.shared = anchored || parent.shared;
    }
    name_bytes_ += level.prefix.size();
    levels_.push_back(std::move(level));
  }

  void close() {
    levels_.pop_back();
    if (levels_.empty()) return;
    auto& key = levels_.back().key;
    key = key ? std::nullopt : std::optional<std::string>("");
  }

  void scalar(const yaml_event_t& event, std::string text, bool quoted, bool shared) {
    if (levels_.empty()) return;
    auto& level = levels_.back();
    const size_t begin = events_.offset_of(event.start_mark);
    if (!level.key) {
      level.key = std::move(text);
      level.key_begin = begin;
      return;
    }
    if (level.collects) {
      name_bytes_ += level.prefix.size();
      entries_.push_back({.name = level.prefix + *level.key,
                          .value = std::move(text),
                          .key_begin = level.key_begin,
                          .value_begin = begin,
                          .value_end = events_.offset_of(event.end_mark),
                          .quoted = quoted,
                          .in_braces = level.in_braces,
                          .shared = shared || level.shared});
    }
    level.key.reset();
  }

  [[nodiscard]] size_t depth() const { return levels_.size(); }
  [[nodiscard]] size_t name_bytes() const { return name_bytes_; }
  std::vector<ConfigEntry> take() { return std::move(entries_); }

 private:
  struct Level {
    bool collects = false;
    bool in_braces = false;
    bool shared = false;
    std::string prefix;
    std::optional<std::string> key;
    size_t key_begin = 0;
  };

  YamlEvents& events_;
  std::vector<Level> levels_;
  std::vector<ConfigEntry> entries_;
  size_t name_bytes_ = 0;
};

void collect(EntryCollector& collector, const yaml_event_t& event) {
  switch (event.type) {
    case YAML_MAPPING_START_EVENT:
      collector.open(true, event.data.mapping_start.style == YAML_FLOW_MAPPING_STYLE,
                     event.data.mapping_start.anchor != nullptr);
      break;
    case YAML_SEQUENCE_START_EVENT:
      collector.open(false, false, false);
      break;
    case YAML_MAPPING_END_EVENT:
    case YAML_SEQUENCE_END_EVENT:
      collector.close();
      break;
    case YAML_ALIAS_EVENT:
      collector.scalar(event, fmt::format("*{}", reinterpret_cast<const char*>(event.data.alias.anchor)),
                       false, true);
      break;
    case YAML_SCALAR_EVENT: {
      const auto& scalar = event.data.scalar;
      const bool is_block =
          scalar.style == YAML_LITERAL_SCALAR_STYLE || scalar.style == YAML_FOLDED_SCALAR_STYLE;
      collector.scalar(event, {reinterpret_cast<const char*>(scalar.value), scalar.length},
                       scalar.style != YAML_PLAIN_SCALAR_STYLE,
                       is_block || scalar.anchor != nullptr || scalar.tag != nullptr);
      break;
    }
    default:
      break;
  }
}

/// Valid in both YAML and JSON.
std::string in_double_quotes(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (static_cast<unsigned char>(letter) < 0x20) {
      result += fmt::format("\\u{:04x}", static_cast<int>(letter));
      continue;
    }
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter;
  }
  return result + '"';
}

std::string scalar_text(const std::string& value, bool quoted) {
  return !quoted && util::parse_number<int64_t>(value) ? value : in_double_quotes(value);
}

}  // namespace

bool is_config_path(std::string_view path) {
  return path.ends_with(".yaml") || path.ends_with(".yml") || path.ends_with(".json");
}

ConfigFile parse_config(std::string path, std::string text) {
  ConfigFile file{.path = std::move(path), .text = std::move(text)};
  if (file.text.size() > largest_config_bytes) {
    return {.path = file.path, .problem = "it is larger than 1 MiB, which is the limit"};
  }
  const std::string readable = without_surrogates(file.text);
  YamlEvents events(readable);
  EntryCollector collector(events);
  while (const auto* event = events.next()) {
    if (event->type == YAML_DOCUMENT_END_EVENT || event->type == YAML_STREAM_END_EVENT) {
      file.entries = collector.take();
      return file;
    }
    collect(collector, *event);
    if (collector.depth() > util::deepest_json) {
      return {.path = file.path,
              .problem = fmt::format("it is nested too deeply; the limit is {} levels", util::deepest_json)};
    }
    if (collector.name_bytes() > most_name_bytes)
      return {.path = file.path, .problem = "the full names of its keys pass the limit of 16 MiB"};
  }
  return {.path = file.path, .problem = events.problem()};
}

TextEdit set_entry(const ConfigEntry& entry, const std::string& value) {
  const bool was_empty = entry.value_begin == entry.value_end;
  return {entry.value_begin, entry.value_end, (was_empty ? " " : "") + scalar_text(value, entry.quoted)};
}

TextEdit add_entry(const ConfigFile& file, const ConfigEntry& sibling, const std::string& key,
                   const std::string& value) {
  const size_t at = sibling.key_begin;
  if (sibling.in_braces) {
    return {at, at, fmt::format("{}: {}, ", in_double_quotes(key), scalar_text(value, false))};
  }
  const size_t indent = at - (at == 0 ? 0 : file.text.find_last_not_of(' ', at - 1) + 1);
  const char* newline = file.text.find("\r\n") != std::string::npos ? "\r\n" : "\n";
  return {at, at,
          fmt::format("{}: {}{}{}", key, scalar_text(value, false), newline, std::string(indent, ' '))};
}

std::string apply_edits(std::string text, std::vector<TextEdit> edits) {
  std::ranges::sort(edits, std::greater{}, &TextEdit::begin);
  for (const auto& edit : edits) text.replace(edit.begin, edit.end - edit.begin, edit.replacement);
  return text;
}

}  // namespace safelaunch::policy
