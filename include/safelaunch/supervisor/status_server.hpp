#pragma once

#include "safelaunch/process/unix_socket.hpp"
#include "safelaunch/supervisor/progress_meter.hpp"

namespace safelaunch::supervisor {

/// In a run directory, a link to the socket of its running attempt.
constexpr auto status_link_name = "status.sock";

/// Answers each connection from the job's owner with the status as JSON. It reads nothing from them.
class StatusServer {
 public:
  /// Throws std::system_error.
  StatusServer(AttemptContext& attempt, const ProgressMeter& meter);
  ~StatusServer();

  void on_answer();

 private:
  void accept(util::Fd client);
  void respond();

  AttemptContext& attempt_;
  const ProgressMeter& meter_;
  std::filesystem::path socket_;
  std::filesystem::path link_;
  std::vector<util::Fd> waiting_;
  process::Timer timer_;
  process::UnixListener listener_;
};

}  // namespace safelaunch::supervisor
