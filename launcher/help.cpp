#include "help.hpp"

#include <fmt/format.h>

#include "option_table.hpp"
#include "safelaunch/util/error.hpp"

namespace safelaunch::launcher {
namespace {

constexpr auto usage = R"(Launches a PyTorch job, and says which rank failed first and why.

  safelaunch --nproc N -- COMMAND [ARG...]   start a command once per rank
  safelaunch [OPTIONS] -- COMMAND [ARG...]   wrap a command that starts its own ranks
  safelaunch [OPTIONS] SCRIPT [ARG...]       as torchrun, with all of its options
  safelaunch diagnose [--json] PATH... | -   explain logs, or a run directory
  safelaunch doctor [--json]                 check this machine
  safelaunch status [RUN_DIR]                each rank of a running or finished job
  safelaunch policy check FILE | show NAME   check a relaunch policy, or print a preset
)";

std::string option_rows(bool main) {
  std::string rows;
  for (const auto& spec : option_table()) {
    if (spec.is(OptionSpec::main_help) != main) continue;
    const std::string letter = spec.letter != 0 ? fmt::format("-{}, ", spec.letter) : "";
    rows += fmt::format("  {:<{}} {}\n", fmt::format("{}--{} {}", letter, spec.name, spec.value_name),
                        main ? 30 : 34, spec.help);
  }
  return rows;
}

}  // namespace

std::string help_text(bool with_torchrun_options) {
  return fmt::format(
      "{}\n{}\n{}", usage, option_rows(true),
      with_torchrun_options
          ? "torchrun's options:\n" + option_rows(false)
          : "Each option has a variable, such as SAFELAUNCH_NPROC. --help-all lists torchrun's options.\n");
}

std::string completion_script(const std::string& shell) {
  std::string flags = "--help --help-all --version";
  for (const auto& spec : option_table()) flags += " --" + spec.name;
  if (shell == "bash") return fmt::format("complete -o default -W '{}' safelaunch\n", flags);
  if (shell == "zsh") {
    return fmt::format(
        "#compdef safelaunch\n_safelaunch() {{ compadd -- {}; _files; }}\ncompdef _safelaunch safelaunch\n",
        flags);
  }
  if (shell == "tcsh") return fmt::format("complete safelaunch 'C/-/({})/' 'p/*/f/'\n", flags);
  throw util::UsageError(fmt::format("--print-completion is '{}'; expected one of bash, zsh, tcsh", shell));
}

}  // namespace safelaunch::launcher
