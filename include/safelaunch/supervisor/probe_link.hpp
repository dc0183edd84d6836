#pragma once

#include <functional>
#include <map>

#include "safelaunch/probe/server.hpp"
#include "safelaunch/supervisor/witness.hpp"

namespace safelaunch::supervisor {

/// Loads the probe into an attempt's workers, and turns what it says into Evidence.
class ProbeLink : public Witness {
 public:
  /// Throws std::system_error.
  explicit ProbeLink(AttemptContext& attempt);

  void prepare(size_t process, model::Environment& environment) override;
  void on_finished() override { server_.drain(); }
  void add_evidence(model::Evidence& evidence) override;

  probe::Server& server() { return server_; }
  [[nodiscard]] const std::filesystem::path& socket() const { return socket_; }
  /// For a process that has exited with status 0: how the Python below it ended, if that status hides its
  /// death.
  std::optional<model::Exit> find_hidden_failure(size_t process);
  /// Adds a listener for the probes' news.
  void on_news(std::function<void(const probe::Peer&, const probe::News&)> listener) {
    listeners_.push_back(std::move(listener));
  }

 private:
  void keep_new_variables(const std::string& json);
  void hear(const probe::Peer& peer, const probe::News& news);
  [[nodiscard]] model::ProbeRecord record_of(const probe::Peer& peer) const;
  void notice_nested_launchers();
  void add_wrapped_ranks(model::Evidence& evidence) const;

  AttemptContext& attempt_;
  std::filesystem::path socket_;
  std::filesystem::path code_;
  struct Hidden {
    int pid = 0;
    model::ProbeRecord record;
  };
  /// By the process whose status hid it.
  std::map<size_t, Hidden> hidden_;
  std::vector<std::function<void(const probe::Peer&, const probe::News&)>> listeners_;
  std::vector<std::string> notes_;
  std::set<std::pair<std::string, std::string>> variables_set_by_job_;
  std::string nested_launcher_;
  probe::Server server_;
};

/// Sets AttemptContext::probe. Null under --no-probe.
std::unique_ptr<Witness> make_probe_witness(AttemptContext& attempt);

}  // namespace safelaunch::supervisor
