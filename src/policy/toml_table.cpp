#include "toml_table.hpp"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "safelaunch/util/error.hpp"
#include "safelaunch/util/nesting.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::policy {

toml::table parse_toml(std::string_view text, const std::string& file) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") || text.find('\0') != std::string::npos) {
    throw util::UsageError(
        fmt::format("{}:1: this is UTF-16 or binary, and TOML must be saved as UTF-8", file));
  }
  if (const auto excess = util::find_toml_excess(text))
    throw util::UsageError(fmt::format("{}:{}: {}", file, excess->line, excess->reason));
  try {
    return toml::parse(text, file);
  } catch (const toml::parse_error& error) {
    throw util::UsageError(
        fmt::format("{}:{}: not valid TOML: {}", file, error.source().begin.line, error.description()));
  }
}

void reject(const toml::source_region& where, const std::string& message) {
  throw util::UsageError(fmt::format("{}:{}: {}", where.path ? *where.path : "policy",
                                     std::max<size_t>(where.begin.line, 1), message));
}

void reject_name(const toml::source_region& where, std::string_view kind, std::string_view name,
                 const std::vector<std::string>& valid) {
  std::string lower(name.substr(0, 200));
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto near = util::nearest(lower, valid);
  reject(where, fmt::format("unknown {} \"{}\"; {}", kind, util::printable(name, 80),
                            near ? fmt::format("did you mean \"{}\"?", *near)
                                 : "choose from " + util::join(valid, ", ")));
}

size_t choice_of(const toml::node& node, std::string_view kind, std::span<const std::string_view> valid) {
  const std::string name = text_of(node, fmt::format("each {}", kind));
  const auto found = std::ranges::find(valid, name);
  if (found == valid.end()) reject_name(node.source(), kind, name, {valid.begin(), valid.end()});
  return static_cast<size_t>(found - valid.begin());
}

int64_t integer_of(const toml::node& node, std::string_view key, int64_t least, int64_t most) {
  const auto value = node.value_exact<int64_t>();
  if (!value || *value < least || *value > most) {
    reject(node.source(), fmt::format("{} must be a whole number from {} to {}", key, least, most));
  }
  return *value;
}

std::string text_of(const toml::node& node, std::string_view key) {
  const auto value = node.value_exact<std::string>();
  if (!value) reject(node.source(), fmt::format("{} must be text in quotes", key));
  if (value->find('\0') != std::string::npos)
    reject(node.source(), fmt::format("{} holds a NUL character", key));
  return *value;
}

Table::Table(const toml::node& node, std::string_view kind, const std::vector<std::string>& keys)
    : table_(node.as_table()), kind_(kind) {
  if (table_ == nullptr) reject(node.source(), fmt::format("{} must be a table", kind));
  for (const auto& [key, value] : *table_) {
    if (std::ranges::find(keys, key.str()) == keys.end()) {
      reject_name(key.source(), fmt::format("{} key", kind), key.str(), keys);
    }
  }
}

const toml::node& Table::require(std::string_view key) const {
  const auto* node = get(key);
  if (node == nullptr) reject(source(), fmt::format("this {} needs \"{}\"", kind_, key));
  return *node;
}

std::vector<const toml::node*> Table::items(std::string_view key) const {
  const auto* node = get(key);
  if (node == nullptr) return {};
  if (!node->is_array()) return {node};
  std::vector<const toml::node*> items;
  for (const auto& item : *node->as_array()) items.push_back(&item);
  return items;
}

void Table::read(std::string_view key, bool& target) const {
  const auto* node = get(key);
  if (node == nullptr) return;
  if (!node->is_boolean())
    reject(node->source(), fmt::format("{} must be true or false, without quotes", key));
  target = node->value_or(false);
}

void Table::read(std::string_view key, std::string& target) const {
  if (const auto* node = get(key)) target = text_of(*node, key);
}

void Table::read(std::string_view key, std::vector<std::string>& target) const {
  if (get(key) != nullptr) target.clear();
  for (const auto* item : items(key)) target.push_back(text_of(*item, key));
}

void Table::read(std::string_view key, util::Seconds& target) const {
  const auto* node = get(key);
  if (node == nullptr) return;
  const auto duration = util::parse_duration(node->is_number() ? fmt::format("{}", node->value_or(-1.0))
                                                               : node->value_or(std::string()));
  if (!duration) {
    reject(node->source(),
           fmt::format(R"({} must be a duration of up to a year, such as "90s", "10m" or "2h")", key));
  }
  target = *duration;
}

void Table::read(std::string_view key, std::optional<util::Seconds>& target) const {
  const auto* node = get(key);
  if (node == nullptr) return;
  target.reset();
  if (node->value_exact<std::string>() == "never") return;
  read(key, target.emplace());
  if (target->count() == 0) reject(node->source(), fmt::format("{} must be more than 0, or \"never\"", key));
}

void Table::read(std::string_view key, double& target, double least, double most) const {
  const auto* node = get(key);
  if (node == nullptr) return;
  target = node->is_number() ? node->value_or(least - 1) : least - 1;
  if (!(target >= least && target <= most)) {
    reject(node->source(), fmt::format("{} must be a number from {} to {}", key, least, most));
  }
}

void Table::read_pattern(std::string_view key, std::string& target) const {
  read(key, target);
  if (target.empty()) return;
  if (const RE2 pattern(target, RE2::Quiet); !pattern.ok()) {
    reject(get(key)->source(), fmt::format("{} is not a regular expression: {}", key, pattern.error()));
  }
}

}  // namespace safelaunch::policy
