#include "safelaunch/supervisor/starter.hpp"

#include "safelaunch/warm/starter.hpp"

namespace safelaunch::supervisor {

std::unique_ptr<process::Starter> make_starter(JobContext& job) {
  if (!job.options.warm) return std::make_unique<process::Starter>(job.lifeline.inheritance);
  return warm::make_starter(job.loop, job.lifeline.inheritance,
                            {.preload = job.options.preload,
                             .scratch = [&job] { return job.scratch.code(); },
                             .say = [&job](const std::string& line) { job.console.say(line); }});
}

}  // namespace safelaunch::supervisor
