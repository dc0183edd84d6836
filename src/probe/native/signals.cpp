#include "signals.hpp"

#include <execinfo.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>
#include <initializer_list>

namespace safelaunch::native {
namespace {

struct sigaction previous_actions[NSIG];
sockaddr_un launcher{.sun_family = AF_UNIX};
int trace_number = -1;
bool crashes_need_number = false;
bool can_unwind = false;
/// Several threads can crash at once, and the first has connected for all.
volatile sig_atomic_t crash_is_connected = 0;

/// /dev/null where the launcher is gone, or another user listens in its place.
int connect_to_launcher() {
  const int fd = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const timeval patience{.tv_sec = 2, .tv_usec = 0};
  ::setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::connect(fd, reinterpret_cast<const sockaddr*>(&launcher), sizeof launcher) == 0 &&
      ::getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
      (peer.uid == ::geteuid() || peer.uid == 0)) {
    return fd;
  }
  ::close(fd);
  return ::open("/dev/null", O_WRONLY | O_CLOEXEC);
}

/// False where that number is one of the script's own files, which must get nothing.
bool take_trace_number() {
  const int fd = connect_to_launcher();
  if (fd == trace_number) return true;
  const int copy = ::fcntl(fd, F_DUPFD_CLOEXEC, trace_number);
  ::close(fd);
  if (copy != trace_number) ::close(copy);
  return copy == trace_number;
}

void say(const char* text) { ::send(trace_number, text, std::strlen(text), MSG_NOSIGNAL); }

void write_native_stack(int signal) {
  // Unwinding takes the loader's lock. Should that never come, a timer sends the signal again.
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = signal;
  int timer = 0;
  const itimerspec once{.it_interval = {}, .it_value = {.tv_sec = 2, .tv_nsec = 0}};
  if (::syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) != 0) return;
  ::syscall(SYS_timer_settime, timer, 0, &once, nullptr);

  void* frames[48];
  const int count = can_unwind ? ::backtrace(frames, sizeof frames / sizeof frames[0]) : 0;
  const char number[] = {static_cast<char>('0' + signal / 10), static_cast<char>('0' + signal % 10), '\n', 0};
  say("\nNative stack at signal ");
  say(number);
  ::backtrace_symbols_fd(frames, count, trace_number);
  ::syscall(SYS_timer_delete, timer);
}

void on_crash(int signal, siginfo_t* info, void* /*context*/) {
  const bool is_fault = info->si_code > 0;
  if (crash_is_connected == 0 && take_trace_number()) crash_is_connected = 1;
  if (crash_is_connected == 0 && crashes_need_number) {
    std::signal(signal, SIG_DFL);
  } else {
    ::sigaction(signal, &previous_actions[signal], nullptr);
  }
  // A signal from another process says nothing of where this one is.
  if (crash_is_connected != 0 && (is_fault || info->si_pid == ::getpid())) write_native_stack(signal);
  // A fault happens again when we return.
  if (!is_fault) ::raise(signal);
}

void on_dump(int signal, siginfo_t* /*info*/, void* /*context*/) {
  const int script_errno = errno;
  if (take_trace_number()) {
    previous_actions[signal].sa_handler(signal);
    ::close(trace_number);
  }
  errno = script_errno;
}

void go_in_front(int signal, void (*handler)(int, siginfo_t*, void*), int flags) {
  struct sigaction action{};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | flags;
  ::sigaction(signal, &action, &previous_actions[signal]);
}

}  // namespace

void trace_signals(const char* socket, int number, bool crashes_use_number) {
  std::strncpy(launcher.sun_path, socket, sizeof launcher.sun_path - 1);
  trace_number = number;
  crashes_need_number = crashes_use_number;
  for (const int signal : {SIGSEGV, SIGABRT, SIGBUS, SIGILL, SIGFPE})
    go_in_front(signal, on_crash, SA_NODEFER);
  go_in_front(dump_signal, on_dump, SA_RESTART);
}

void load_unwinder() {
  // The first call loads a library, which a signal handler must not do.
  void* frame = nullptr;
  ::backtrace(&frame, 1);
  can_unwind = true;
}

}  // namespace safelaunch::native
