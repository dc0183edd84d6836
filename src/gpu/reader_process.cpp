#include "safelaunch/gpu/reader_process.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <set>

#include "nvml_library.hpp"
#include "process_owner.hpp"
#include "reader_protocol.hpp"
#include "safelaunch/util/file.hpp"

namespace safelaunch::gpu {
namespace {

void answer(const ReaderMessage& message) {
  if (util::write_all(STDOUT_FILENO, encode_message(message))) _exit(0);
}

class Reader {
 public:
  void serve(ReaderRequest request) {
    const std::clock_t start = std::clock();
    answer(nvml_.driver());
    std::vector<int> sound;
    std::set<std::string> models;
    // Before the GPUs, one of which may never answer.
    for (const model::XidEvent& xid : nvml_.take_xids()) answer(xid);
    for (const model::Gpu& placeholder : nvml_.driver().gpus) {
      model::Gpu gpu = nvml_.read_gpu(placeholder.index);
      if (gpu.processes) {
        for (model::GpuProcess& process : *gpu.processes) identify_process(process, launcher_);
      }
      answer(gpu);
      if (gpu.state != model::GpuState::ok) continue;
      sound.push_back(gpu.index);
      models.insert(gpu.name);
    }
    if (request == ReaderRequest::inventory) {
      answer_links(sound);
    } else if (!sound.empty()) {
      nvml_.subscribe_to_xids();
    }
    // CUDA puts the fastest GPU first by a rule of its own, and keeps like ones in the physical order.
    if (models.size() > 1 && !cuda_order_) cuda_order_ = ask_cuda_for_its_order();
    if (cuda_order_) answer(*cuda_order_);
    answer(ReadingEnd{static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC});
  }

 private:
  void answer_links(const std::vector<int>& gpus) const {
    for (const int first : gpus) {
      for (const int second : gpus) {
        if (first < second) answer(nvml_.read_link(first, second));
      }
    }
  }

  int launcher_ = getppid();
  NvmlLibrary nvml_;
  std::optional<CudaOrder> cuda_order_;
};

}  // namespace

void serve_readings() {
  prctl(PR_SET_NAME, "safelaunch-gpus");
  // We may be stuck in the driver when the launcher goes. The write fails if it has gone already.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (util::write_all(STDOUT_FILENO, "\n")) _exit(0);
  Reader reader;
  for (char request = 0; read(STDIN_FILENO, &request, 1) == 1;)
    reader.serve(static_cast<ReaderRequest>(request));
  _exit(0);
}

}  // namespace safelaunch::gpu
