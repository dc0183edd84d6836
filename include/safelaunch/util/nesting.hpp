#pragma once

#include <optional>
#include <string>
#include <string_view>

// Checks that go before the JSON and TOML libraries. Those recurse without a limit, so a deeply nested text
// would overflow the stack.
namespace safelaunch::util {

constexpr size_t deepest_json = 64;
/// Both for the parts of a dotted key and for brackets within brackets.
constexpr size_t deepest_toml = 32;

/// The text, made safe to parse: a lone surrogate, which Python writes for a byte that is not UTF-8, becomes
/// U+FFFD. Throws std::runtime_error, with the limit, if the text is nested too deeply.
std::string checked_json(std::string_view text);

struct TomlExcess {
  size_t line = 1;
  /// Names the limit.
  std::string reason;
};

/// The first place at which the text is nested too deeply.
std::optional<TomlExcess> find_toml_excess(std::string_view text);

}  // namespace safelaunch::util
