#include "safelaunch/model/variables.hpp"

#include <set>

#include "safelaunch/util/embedded_file.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::model {

std::span<const util::EmbeddedFile> variable_lists();

namespace {

std::vector<std::string> names_listed_in(std::string_view file_name) {
  std::vector<std::string> names;
  for (const auto& file : variable_lists()) {
    if (file.name != file_name) continue;
    for (const auto& line : util::split(file.text, '\n')) {
      if (line.starts_with('#')) continue;
      for (auto& name : util::split(line, ' ')) names.push_back(std::move(name));
    }
  }
  return names;
}

}  // namespace

std::vector<std::string> nccl_variables() { return names_listed_in("nccl.txt"); }

bool is_harmless_variable(std::string_view name) {
  static const auto harmless = [] {
    std::set<std::string, std::less<>> names;
    for (const auto& list : {names_listed_in("harmless.txt"), nccl_variables()})
      names.insert(list.begin(), list.end());
    return names;
  }();
  return harmless.contains(name);
}

std::string shareable_value(std::string_view name, std::string_view value) {
  return std::string(is_harmless_variable(name) ? value : redacted);
}

}  // namespace safelaunch::model
