#include "unknown_values.hpp"

#include <algorithm>

#include "matches.hpp"

namespace safelaunch::bundle {
namespace {

constexpr size_t shortest_whole_value = 8;
constexpr size_t longest_whole_value = 512;

bool is_matched(std::string_view text, const RE2& expression) {
  return RE2::FullMatch({text.data(), text.size()}, expression);
}

/// As in "meta-llama/Llama-3.1-8B-Instruct", "bfloat16" and "--level=2,3".
bool reads_as_words(std::string_view text) {
  static const auto word = compile_expression(
      R"([[:alnum:]]{1,4}|\d{1,15}|\d{0,4}(?:[a-z]{1,14}|[A-Z]{1,14}|(?:[A-Z]{1,3}[a-z]{2,13})+[A-Z]{0,3})\d{0,4})");
  static const auto between_separators = compile_expression(R"([^\s_./:,;=+"'(){}\[\]-]+)");
  bool all_words = true;
  each_match(*between_separators, text,
             [&](std::string_view piece) { all_words = all_words && is_matched(piece, *word); });
  return all_words;
}

/// Groups of one length, as in a licence key or an app's password, or one long run with digits in it.
bool is_shaped_like_key(std::string_view value) {
  static const auto groups = compile_expression(
      R"([[:alnum:]]{4}(?:[- ][[:alnum:]]{4}){2,}|[[:alnum:]]{5}(?:[- ][[:alnum:]]{5}){2,})");
  static const auto run = compile_expression(R"([[:alnum:]]{12,})");
  return is_matched(value, *groups) || (is_matched(value, *run) && std::ranges::any_of(value, is_digit) &&
                                        !std::ranges::all_of(value, is_digit));
}

/// A key in base64 may begin with a slash too, but not with a word behind it.
bool is_file_path(std::string_view value) {
  if (value.starts_with("./") || value.starts_with("../") || value.starts_with("~/")) return true;
  const size_t second_slash = value.find('/', 1);
  return value.starts_with('/') && reads_as_words(value.substr(0, second_slash)) &&
         value.find_first_of("+=") == std::string_view::npos;
}

/// A verdict must be able to name hosts and files, and those of containers look random.
bool names_a_place(std::string_view name) {
  static const auto place = compile_expression(
      R"((?i)(?:.*_)?(?:hosts?|hostnames?|addr|nodes?|nodelist|(?:node|pod|job|run)_?names?|dir|path|commit|revision))");
  return is_matched(name, *place);
}

}  // namespace

std::vector<std::string> random_looking_parts(std::string_view name, std::string_view value) {
  static const auto url_with_path = compile_expression(R"(https?://[^/\s]+/\S{4,})");
  static const auto long_part = compile_expression(R"([^\s/:,;=?&"'(){}\[\]]{12,})");
  if (value.size() < shortest_whole_value || names_a_place(name) || is_file_path(value)) return {};
  if (reads_as_words(value) && !is_shaped_like_key(value) && !is_matched(value, *url_with_path)) return {};
  std::vector<std::string> parts;
  if (value.size() <= longest_whole_value && value.find('\n') == std::string_view::npos)
    parts.emplace_back(value);
  each_match(*long_part, value, [&](std::string_view part) {
    if (part != value && !reads_as_words(part)) parts.emplace_back(part);
  });
  return parts;
}

}  // namespace safelaunch::bundle
