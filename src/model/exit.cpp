#include "safelaunch/model/exit.hpp"

#include <array>
#include <csignal>

namespace safelaunch::model {
namespace {

struct NamedSignal {
  int number;
  std::string_view name;
};

// glibc's sigabbrev_np() is newer than the oldest systems that people train on.
constexpr auto named_signals = std::to_array<NamedSignal>({
    {SIGHUP, "SIGHUP"},       {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"},   {SIGILL, "SIGILL"},
    {SIGTRAP, "SIGTRAP"},     {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},     {SIGFPE, "SIGFPE"},
    {SIGKILL, "SIGKILL"},     {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"},   {SIGUSR2, "SIGUSR2"},
    {SIGPIPE, "SIGPIPE"},     {SIGALRM, "SIGALRM"}, {SIGTERM, "SIGTERM"},   {SIGCHLD, "SIGCHLD"},
    {SIGCONT, "SIGCONT"},     {SIGSTOP, "SIGSTOP"}, {SIGTSTP, "SIGTSTP"},   {SIGTTIN, "SIGTTIN"},
    {SIGTTOU, "SIGTTOU"},     {SIGURG, "SIGURG"},   {SIGXCPU, "SIGXCPU"},   {SIGXFSZ, "SIGXFSZ"},
    {SIGVTALRM, "SIGVTALRM"}, {SIGPROF, "SIGPROF"}, {SIGWINCH, "SIGWINCH"}, {SIGIO, "SIGIO"},
    {SIGPWR, "SIGPWR"},       {SIGSYS, "SIGSYS"},
});

}  // namespace

std::string signal_name(int signal) {
  for (const auto& named : named_signals) {
    if (named.number == signal) return std::string(named.name);
  }
  return "signal " + std::to_string(signal);
}

std::optional<int> signal_from_name(std::string_view name) {
  for (const auto& named : named_signals) {
    if (named.name == name) return named.number;
  }
  return std::nullopt;
}

std::string describe(const Exit& exit) {
  if (exit.signal != 0) return "died of " + signal_name(exit.signal);
  return "exited with status " + std::to_string(exit.code);
}

}  // namespace safelaunch::model
