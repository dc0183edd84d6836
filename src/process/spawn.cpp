#include "safelaunch/process/spawn.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <boost/asio/io_context.hpp>
#include <boost/optional.hpp>
#include <boost/type_traits.hpp>
#include <csignal>

// After the two above, which Boost 1.81's Process uses without including them.
#include <boost/process/v2/process.hpp>
// It too relies on what comes before it.
#include <boost/process/v2/posix/vfork_launcher.hpp>

#include "safelaunch/process/environment.hpp"

namespace safelaunch::process {
namespace {

namespace bp = boost::process::v2;

std::vector<const char*> null_terminated(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const auto& text : strings) pointers.push_back(text.c_str());
  pointers.push_back(nullptr);
  return pointers;
}

/// One cpu_set_t holds only 1024 CPUs.
std::vector<cpu_set_t> cpu_mask(const std::vector<int>& cpus) {
  std::vector<cpu_set_t> mask;
  for (const int cpu : cpus) {
    mask.resize(std::max<size_t>(mask.size(), (cpu / CPU_SETSIZE) + 1));
    CPU_SET(cpu % CPU_SETSIZE, &mask[cpu / CPU_SETSIZE]);
  }
  return mask;
}

/// Runs between vfork and exec, in our memory, so it makes system calls and nothing else.
struct WorkerSetup {
  const SpawnRequest& request;
  const Inheritance& inheritance;
  int supervisor = ::getpid();
  std::vector<cpu_set_t> cpus = cpu_mask(request.cpus);

  template <typename Launcher, typename Path, typename Argv>
  bp::error_code on_exec_setup(Launcher& /*launcher*/, const Path& /*program*/, Argv& /*argv*/) const {
    if (!request.at_terminal || inheritance.terminal_group == 0 ||
        ::setpgid(0, inheritance.terminal_group) != 0)
      ::setsid();
    // A last resort, for when the guardian and the supervisor are killed together.
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != supervisor) ::_exit(1);
    if (::dup2(request.output[0], STDOUT_FILENO) < 0 || ::dup2(request.output[1], STDERR_FILENO) < 0) {
      return {errno, bp::system_category()};
    }
    if (!cpus.empty()) ::sched_setaffinity(0, cpus.size() * sizeof(cpu_set_t), cpus.data());
    ::setrlimit(RLIMIT_NOFILE, &inheritance.open_files);
    for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_DFL);
    // Our handlers would swallow a signal that comes before the exec.
    sigset_t blocked;
    ::sigprocmask(SIG_BLOCK, nullptr, &blocked);
    for (int signal = 1; signal < SIGRTMIN; ++signal) {
      if (sigismember(&blocked, signal) == 1) std::signal(signal, SIG_DFL);
    }
    ::sigprocmask(SIG_UNBLOCK, &blocked, nullptr);
    return {};
  }

  /// Boost would call exit(), which runs our destructors. 1.81 looks for this with other arguments than it
  /// passes.
  template <typename... Arguments>
  void on_exec_error(const Arguments&... /*arguments*/) const {
    ::_exit(1);
  }
};

}  // namespace

int spawn(const SpawnRequest& request, const Inheritance& inheritance) try {
  const auto program = find_program(request.argv.front(), request.environment);
  if (!program) throw std::system_error(ENOENT, std::generic_category());
  std::vector<std::string> variables;
  variables.reserve(request.environment.size());
  for (const auto& [name, value] : request.environment)
    variables.push_back(std::string(name).append("=").append(value));
  const auto environment = null_terminated(variables);
  auto argv = null_terminated(request.argv);

  // A fork would copy our page tables for each rank, only to drop them.
  bp::posix::vfork_launcher launcher;
  launcher.env = environment.data();
  launcher.fd_whitelist.insert(launcher.fd_whitelist.end(), inheritance.descriptors.begin(),
                               inheritance.descriptors.end());
  // Boost rebuilds the context's reactor in the child, so it gets an empty one and not the supervisor's.
  boost::asio::io_context empty;
  bp::error_code error;
  auto child = launcher(empty.get_executor(), error, bp::filesystem::path(program->native()), argv.data(),
                        WorkerSetup{request, inheritance});
  if (error) throw std::system_error(error.value(), std::generic_category());
  // Boost's own wait cannot tell SIGSEGV from `exit 11`.
  const int pid = child.id();
  child.detach();
  return pid;
} catch (const boost::system::system_error& error) {
  throw std::system_error(error.code().value(), std::generic_category());
}

}  // namespace safelaunch::process
