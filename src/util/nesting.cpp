#include "safelaunch/util/nesting.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace safelaunch::util {
namespace {

constexpr size_t unicode_escape_length = 6;

enum class Surrogate { none, high, low };

/// What the escape at the start of `text` is.
Surrogate surrogate_at(std::string_view text) {
  if (text.size() < unicode_escape_length || !text.starts_with("\\u")) return Surrogate::none;
  unsigned code = 0;
  std::from_chars(text.data() + 2, text.data() + unicode_escape_length, code, 16);
  if (code < 0xd800 || code > 0xdfff) return Surrogate::none;
  return code < 0xdc00 ? Surrogate::high : Surrogate::low;
}

/// Mends the escape at `at` if it is a lone surrogate. Returns how much of the text to pass over.
size_t mend_escape(std::string& json, size_t at) {
  const auto escape = std::string_view(json).substr(at);
  const Surrogate first = surrogate_at(escape);
  if (first == Surrogate::none) return 2;
  if (first == Surrogate::high && surrogate_at(escape.substr(unicode_escape_length)) == Surrogate::low)
    return 2 * unicode_escape_length;
  json.replace(at, unicode_escape_length, "\\ufffd");
  return unicode_escape_length;
}

/// The length of the TOML string that `text` begins with.
size_t toml_string_length(std::string_view text) {
  const char quote = text.front();
  const std::string triple(3, quote);
  const auto delimiter = text.substr(0, text.starts_with(triple) ? 3 : 1);
  size_t at = delimiter.size();
  while (at < text.size() && !text.substr(at).starts_with(delimiter))
    at += quote == '"' && text[at] == '\\' ? 2 : 1;
  if (delimiter.size() == 1) return std::min(at + 1, text.size());
  // A string of several lines may end in quotes of its own.
  return std::min(text.find_first_not_of(quote, at), text.size());
}

}  // namespace

std::string checked_json(std::string_view text) {
  std::string json(text);
  size_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char c = json[at];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') at += mend_escape(json, at) - 1;
    } else if (c == '[' || c == '{') {
      if (++depth > deepest_json)
        throw std::runtime_error(
            fmt::format("it is nested too deeply; the limit is {} levels", deepest_json));
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    }
  }
  return json;
}

std::optional<TomlExcess> find_toml_excess(std::string_view text) {
  size_t depth = 0;
  size_t key_parts = 1;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"' || c == '\'') at += toml_string_length(text.substr(at)) - 1;
    if (c == '#') at = std::min(text.find('\n', at), text.size()) - 1;
    if (c == '[' || c == '{') ++depth;
    if ((c == ']' || c == '}') && depth > 0) --depth;
    if (c == '.') ++key_parts;
    if (c == '\n' || c == '=' || c == ',') key_parts = 1;
    if (depth <= deepest_toml && key_parts <= deepest_toml) continue;
    return TomlExcess{
        .line = static_cast<size_t>(std::ranges::count(text.substr(0, at), '\n')) + 1,
        .reason = depth > deepest_toml
                      ? fmt::format("this is nested too deeply; the limit is {} levels", deepest_toml)
                      : fmt::format("this key has too many parts; the limit is {}", deepest_toml)};
  }
  return std::nullopt;
}

}  // namespace safelaunch::util
