#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "safelaunch/attempt/lifecycle.hpp"
#include "safelaunch/coordination/store_server.hpp"
#include "safelaunch/model/evidence.hpp"
#include "safelaunch/model/plan.hpp"
#include "safelaunch/supervisor/job_context.hpp"

namespace safelaunch::supervisor {

class ProbeLink;
struct SavesSoFar;

/// An attempt, as its witnesses see it.
struct AttemptContext {
  JobContext& job;
  const model::Plan& plan;
  const attempt::State& state;
  /// Null for a wrapped command.
  coordination::StoreServer* store = nullptr;
  std::shared_ptr<const SavesSoFar> saves;
  /// Null where the probe is off.
  ProbeLink* probe = nullptr;
  /// On the monotonic clock. Times in Evidence count from here.
  util::Seconds started{};
  /// By local rank; filled as the processes start.
  std::vector<int> pids;
  /// Stops the attempt as a failure.
  std::function<void()> abort;
  /// The evidence so far, from every witness.
  std::function<model::Evidence()> evidence;
  /// Whether a slow reader keeps a process from writing.
  std::function<bool()> output_is_held_up;
  /// Each GPU's use and processes, at most 10 s old while the driver answers, or null. It never waits.
  std::function<std::shared_ptr<const model::GpuInventory>()> latest_gpu_reading = [] { return nullptr; };

  [[nodiscard]] util::Seconds elapsed() const { return process::monotonic_now() - started; }
};

/// Watches one attempt, and adds to its Evidence. All calls come on the loop and must not block. One that
/// throws costs a warning, and that witness hears no more.
class Witness {
 public:
  virtual ~Witness() = default;

  /// May add to the environment of a process that is about to start.
  virtual void prepare(size_t /*process*/, model::Environment& /*environment*/) {}
  virtual void on_started() {}
  virtual void on_output(size_t /*process*/, model::Stream /*stream*/, std::string_view /*bytes*/) {}
  virtual void on_ended(size_t /*process*/) {}
  /// In a job of several nodes: what JobContext::peers shows may have changed.
  virtual void on_peer_news() {}
  /// We are about to signal the workers to stop.
  virtual void on_stopping() {}
  /// Every process is gone and all output has been passed on.
  virtual void on_finished() {}
  /// Comes after on_finished(), and may come before, while the job runs.
  virtual void add_evidence(model::Evidence& /*evidence*/) {}
};

class Witnesses {
 public:
  /// Calls up each witness that this attempt needs.
  explicit Witnesses(AttemptContext& attempt);

  void tell(const std::function<void(Witness&)>& call);

 private:
  void guarded(const std::function<void()>& work);

  Console& console_;
  std::vector<std::unique_ptr<Witness>> all_;
  std::vector<Witness*> listening_;
};

}  // namespace safelaunch::supervisor
