#include <cstdio>
#include <exception>
#include <map>
#include <string_view>

#include "commands.hpp"
#include "safelaunch/gpu/reader_process.hpp"
#include "safelaunch/util/error.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::launcher {
namespace {

int dispatch(const Arguments& arguments) {
  const std::map<std::string_view, int (*)(const Arguments&)> subcommands = {
      {"diagnose", diagnose_command},
      {"doctor", doctor_command},
      {"status", status_command},
      {"policy", policy_command},
  };
  if (!arguments.empty()) {
    if (arguments.front() == gpu::reader_argument) gpu::serve_readings();
    if (const auto found = subcommands.find(arguments.front()); found != subcommands.end()) {
      return found->second({arguments.begin() + 1, arguments.end()});
    }
  }
  return launch_command(arguments);
}

int fail(const std::exception& error, int status) {
  std::fprintf(stderr, "safelaunch: %s\n", util::printable(error.what(), 4096).c_str());
  return status;
}

}  // namespace
}  // namespace safelaunch::launcher

int main(int argc, char** argv) {
  using namespace safelaunch;
  try {
    return launcher::dispatch({argv + 1, argv + argc});
  } catch (const util::UsageError& error) {
    return launcher::fail(error, 2);
  } catch (const std::exception& error) {
    return launcher::fail(error, 1);
  }
}
