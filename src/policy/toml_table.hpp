#pragma once

#include <toml++/toml.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "safelaunch/policy/recipes.hpp"
#include "safelaunch/util/embedded_file.hpp"
#include "safelaunch/util/units.hpp"

namespace safelaunch::policy {

/// These throw util::UsageError, naming the file and line.
toml::table parse_toml(std::string_view text, const std::string& file);
[[noreturn]] void reject(const toml::source_region& where, const std::string& message);
[[noreturn]] void reject_name(const toml::source_region& where, std::string_view kind, std::string_view name,
                              const std::vector<std::string>& valid);

/// The position among `valid` of the name that `node` holds.
size_t choice_of(const toml::node& node, std::string_view kind, std::span<const std::string_view> valid);
int64_t integer_of(const toml::node& node, std::string_view key, int64_t least, int64_t most);
std::string text_of(const toml::node& node, std::string_view key);

/// A table that may hold only certain keys. Each `read` leaves its target alone if the key is absent.
class Table {
 public:
  Table(const toml::node& node, std::string_view kind, const std::vector<std::string>& keys);

  [[nodiscard]] const toml::node* get(std::string_view key) const { return table_->get(key); }
  const toml::node& require(std::string_view key) const;  // NOLINT(modernize-use-nodiscard)
  /// The items of a list; a lone value counts as a list of one.
  [[nodiscard]] std::vector<const toml::node*> items(std::string_view key) const;
  [[nodiscard]] const toml::source_region& source() const { return table_->source(); }

  void read(std::string_view key, bool& target) const;
  void read(std::string_view key, std::string& target) const;
  void read(std::string_view key, std::vector<std::string>& target) const;
  void read(std::string_view key, util::Seconds& target) const;
  /// Also takes "never".
  void read(std::string_view key, std::optional<util::Seconds>& target) const;
  void read(std::string_view key, double& target, double least, double most) const;
  void read_pattern(std::string_view key, std::string& target) const;

 private:
  const toml::table* table_;
  std::string kind_;
};

/// Puts the table's [[framework]], [[checkpoint]] and [[veto]] entries in front of those in `recipes`.
void read_recipes(const Table& table, Recipes& recipes);

std::span<const util::EmbeddedFile> preset_files();
std::span<const util::EmbeddedFile> recipe_files();

}  // namespace safelaunch::policy
