#include "safelaunch/policy/policy.hpp"

#include <fmt/format.h>

#include "commands.hpp"
#include "safelaunch/facts/files.hpp"
#include "safelaunch/util/error.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::launcher {
namespace {

std::string policy_help() {
  std::string text =
      "Usage: safelaunch policy show NAME       print a preset, as TOML to start your own from\n"
      "       safelaunch policy check FILE...   check a policy, and say what it would do\n\nPresets:\n";
  for (const auto& name : policy::preset_names()) {
    text += fmt::format("  {:8} {}\n", name, facts::read_policy(name).description);
  }
  return text;
}

std::string show_policy(const std::string& name) {
  if (const auto text = policy::preset_text(name)) return std::string(*text);
  return fmt::format("{}:\n{}", util::printable(name), policy::describe(facts::read_policy(name)));
}

}  // namespace

int policy_command(const Arguments& arguments) {
  if (arguments.empty() || arguments.back() == "--help" || arguments.back() == "-h") {
    fmt::print(arguments.empty() ? stderr : stdout, "{}", policy_help());
    return arguments.empty() ? 2 : 0;
  }
  const auto& verb = arguments.front();
  if (verb == "show") {
    if (arguments.size() != 2)
      throw util::UsageError("policy show takes one name: " + util::join(policy::preset_names(), ", "));
    fmt::print("{}", show_policy(arguments[1]));
    return 0;
  }
  if (verb != "check") throw util::UsageError(fmt::format("policy takes check or show, not \"{}\"", verb));
  if (arguments.size() < 2) throw util::UsageError("policy check needs a file");
  for (auto name = arguments.begin() + 1; name != arguments.end(); ++name) {
    const auto description = policy::describe(facts::read_policy(*name));
    fmt::print("{} is valid:\n{}", util::printable(*name), description);
  }
  return 0;
}

}  // namespace safelaunch::launcher
