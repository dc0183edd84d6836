#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "safelaunch/bundle/broken_values.hpp"
#include "safelaunch/bundle/variable_echoes.hpp"
#include "safelaunch/model/variables.hpp"
#include "safelaunch/model/workload.hpp"

namespace safelaunch::bundle {

using model::redacted;

/// Finds secrets by their names, by their shapes, by the user's patterns, and by the values that it has met.
/// It compiles nothing until it is used.
class Redactor {
 public:
  /// Of a pattern with a group, the first group is the secret.
  explicit Redactor(std::vector<std::string> patterns = {});

  /// Each of these remembers the secrets that it finds, so that they are known wherever else they turn up.
  void learn(std::string_view text);
  void learn_setting(std::string_view name, std::string_view value);
  void learn_arguments(const std::vector<std::string>& words);
  /// Any variable that is not known to be harmless may hold a secret. What also stands in a harmless one, or
  /// in `public_names`, does not.
  void learn_environment(const model::Environment& environment, std::string_view public_names = {});
  /// The same for each `NAME=value` of a shell script, a command or a .env file.
  void learn_assignments(std::string_view text);

  /// A secret that any of the texts gives away is taken out of all. Lines keep their numbers.
  void redact(const std::vector<std::string*>& texts);
  std::string redact(std::string text);
  /// For binary data: secrets become as many x's.
  void mask(std::string& bytes);

  /// These two learn, and take out only what a name gives away. Their text still needs redact().
  void hide_setting(std::string_view name, std::string& value);
  void hide_arguments(std::vector<std::string>& words);

 private:
  /// Views into the text that was searched.
  using Found = std::vector<std::string_view>;

  Found find_evident(std::string_view text, bool by_name = true);
  void find_known(std::string_view text, Found& found);
  /// A quote or a headline that was shortened may begin or end inside a secret.
  void find_cut_off(std::string_view text, Found& found) const;
  void remember(std::string_view value, bool from_text);
  void remember_if_random(std::string_view name, std::string_view value);

  std::vector<std::string> patterns_;
  std::vector<std::shared_ptr<re2::RE2>> compiled_patterns_;
  std::set<std::string, std::less<>> values_;
  std::set<std::string, std::less<>> reversed_values_;
  std::shared_ptr<re2::RE2> any_value_;
  BrokenValues broken_values_;
  VariableEchoes variable_echoes_;
  std::string public_text_;
  /// How many of the values are there only for their looks. They take no room from the others.
  size_t guessed_values_ = 0;
};

}  // namespace safelaunch::bundle
