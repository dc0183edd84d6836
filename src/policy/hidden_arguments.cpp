#include "safelaunch/policy/hidden_arguments.hpp"

#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>

#include "safelaunch/model/variables.hpp"
#include "safelaunch/util/nesting.hpp"

namespace safelaunch::policy {
namespace {

/// The probe's relaunch.py looks for the same text.
constexpr std::string_view stand_in_mark = "[redacted #";

std::vector<std::string> arguments_with_stand_ins(std::vector<std::string> words,
                                                  const std::string& directory,
                                                  const RedactArguments& redact) {
  redact(words, directory);
  for (size_t i = 0; i < words.size(); ++i) {
    // The number tells two secrets apart, also after a rewrite has moved them.
    if (const size_t at = words[i].find(model::redacted); at != std::string::npos)
      words[i] = fmt::format("{}{}{}]", words[i].substr(0, at), stand_in_mark, i);
  }
  return words;
}

}  // namespace

std::vector<std::string> with_stand_ins(const std::vector<std::string>& notes,
                                        const RedactArguments& redact) {
  std::vector<std::string> kept;
  std::map<int, std::string> directories;
  for (const auto& text : notes) {
    try {
      auto note = nlohmann::json::parse(util::checked_json(text));
      auto& directory = directories[note.value("pid", 0)];
      directory = note.value("directory", directory);
      if (note.contains("argv"))
        note["argv"] =
            arguments_with_stand_ins(note["argv"].get<std::vector<std::string>>(), directory, redact);
      if (note.contains("options")) {
        for (const auto& option : note["options"].items()) {
          const auto value = option.value().get<std::string>();
          if (!value.empty())
            option.value() = arguments_with_stand_ins({option.key(), value}, directory, redact).back();
        }
      }
      kept.push_back(note.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    } catch (const std::exception&) {
      continue;
    }
  }
  return kept;
}

bool stands_for(std::string_view noted, std::string_view word) {
  const size_t at = noted.find(stand_in_mark);
  return at == std::string_view::npos ? noted == word : word.starts_with(noted.substr(0, at));
}

}  // namespace safelaunch::policy
