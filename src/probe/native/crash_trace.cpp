// Loaded into Python workers by the probe. At a fatal signal it writes the native stack to the launcher, and
// then leaves the signal to whoever had it before. It needs the C library alone.

#include <dlfcn.h>
#include <execinfo.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <ctime>
#include <initializer_list>

namespace {

struct sigaction previous_actions[NSIG];
int launcher = -1;

void say(const char* text) {
  [[maybe_unused]] const auto written = ::write(launcher, text, std::strlen(text));
}

void write_stack(int signal) {
  // Unwinding takes the loader's lock. Should that never come, a timer sends the signal again.
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = signal;
  int timer = 0;
  const itimerspec once{.it_interval = {}, .it_value = {.tv_sec = 2, .tv_nsec = 0}};
  if (::syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) != 0) return;
  ::syscall(SYS_timer_settime, timer, 0, &once, nullptr);

  void* frames[48];
  const int count = ::backtrace(frames, sizeof frames / sizeof frames[0]);
  const char number[] = {static_cast<char>('0' + signal / 10), static_cast<char>('0' + signal % 10), '\n', 0};
  say("\nNative stack at signal ");
  say(number);
  ::backtrace_symbols_fd(frames, count, launcher);
  ::syscall(SYS_timer_delete, timer);
}

void on_crash(int signal, siginfo_t* info, void* /*context*/) {
  ::sigaction(signal, &previous_actions[signal], nullptr);
  const bool is_fault = info->si_code > 0;
  struct stat status{};
  // A signal from another process says nothing of where this one is.
  if ((is_fault || info->si_pid == ::getpid()) && ::fstat(launcher, &status) == 0 &&
      S_ISSOCK(status.st_mode)) {
    write_stack(signal);
  }
  // A fault happens again when we return.
  if (!is_fault) ::raise(signal);
}

/// Other runtimes, such as Java's, live on signals that they recover from.
bool is_default_or_pythons(const struct sigaction& action) {
  Dl_info handler{};
  Dl_info python{};
  return action.sa_handler == SIG_DFL ||
         (::dladdr(reinterpret_cast<void*>(action.sa_handler), &handler) != 0 &&
          ::dladdr(::dlsym(RTLD_DEFAULT, "Py_IsInitialized"), &python) != 0 &&
          handler.dli_fbase == python.dli_fbase);
}

}  // namespace

extern "C" void safelaunch_trace_crashes(int descriptor) {
  launcher = descriptor;
  // The first call loads the unwinder, which a signal handler must not do.
  void* frame = nullptr;
  ::backtrace(&frame, 1);

  struct sigaction action{};
  action.sa_sigaction = on_crash;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  for (const int signal : {SIGSEGV, SIGABRT, SIGBUS, SIGILL, SIGFPE}) {
    if (::sigaction(signal, nullptr, &previous_actions[signal]) == 0 &&
        is_default_or_pythons(previous_actions[signal])) {
      ::sigaction(signal, &action, nullptr);
    }
  }
}
