#include "safelaunch/supervisor/diagnosis_witnesses.hpp"
#include "safelaunch/supervisor/error_files.hpp"
#include "safelaunch/supervisor/expiry_timers.hpp"
#include "safelaunch/supervisor/gpu_witness.hpp"
#include "safelaunch/supervisor/hang_watch.hpp"
#include "safelaunch/supervisor/memory_witness.hpp"
#include "safelaunch/supervisor/probe_link.hpp"
#include "safelaunch/supervisor/save_witness.hpp"
#include "safelaunch/supervisor/witness.hpp"

namespace safelaunch::supervisor {

Witnesses::Witnesses(AttemptContext& attempt) : console_(attempt.job.console) {
  // In the order in which they add their evidence. A maker returns null where it has nothing to do.
  const auto makers = {
      make_probe_witness,        make_save_witness, make_error_file_witness,
      make_expiry_timer_witness, make_gpu_witness,  make_host_witness,
      make_log_witness,          make_hang_witness, make_memory_witness,
  };
  for (const auto& make : makers) {
    guarded([&] {
      if (auto witness = make(attempt)) listening_.push_back(all_.emplace_back(std::move(witness)).get());
    });
  }
}

void Witnesses::tell(const std::function<void(Witness&)>& call) {
  for (auto& witness : listening_) {
    if (witness == nullptr) continue;
    bool returned = false;
    guarded([&] {
      call(*witness);
      returned = true;
    });
    if (!returned) witness = nullptr;
  }
}

void Witnesses::guarded(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    console_.warn_once("internal",
                       std::string(error.what()) + "; the job goes on, but its report may be incomplete");
  }
}

}  // namespace safelaunch::supervisor
