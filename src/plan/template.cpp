#include "safelaunch/plan/template.hpp"

#include <cctype>

namespace safelaunch::plan {

std::string fill_template(std::string_view text,
                          const std::map<std::string, std::string, std::less<>>& values,
                          DoubleDollar double_dollar) {
  std::string filled;
  for (size_t dollar = text.find('$'); dollar != std::string_view::npos; dollar = text.find('$')) {
    filled += text.substr(0, dollar);
    text.remove_prefix(dollar + 1);
    if (text.starts_with('$')) {
      filled += double_dollar == DoubleDollar::collapses ? "$" : "$$";
      text.remove_prefix(1);
      continue;
    }
    const size_t braces = text.starts_with('{') ? 1 : 0;
    size_t end = braces;
    while (end < text.size() &&
           (std::isalnum(static_cast<unsigned char>(text[end])) != 0 || text[end] == '_'))
      ++end;
    const auto value = values.find(text.substr(braces, end - braces));
    if (value == values.end() || (braces != 0 && !text.substr(end).starts_with('}'))) {
      filled += '$';
      continue;
    }
    filled += value->second;
    text.remove_prefix(end + braces);
  }
  return filled.append(text);
}

}  // namespace safelaunch::plan
