#include "safelaunch/supervisor/job_checks.hpp"

#include "safelaunch/diagnosis/gpu_findings.hpp"
#include "safelaunch/doctor/examine.hpp"
#include "safelaunch/host/readings.hpp"

namespace safelaunch::supervisor {

doctor::Subject subject_of(const plan::Options& options, const plan::Site& site, const model::Plan& plan) {
  doctor::Subject subject{.environment = plan.processes.front().environment, .root = host::default_root()};
  subject.environment.insert(site.inherited.begin(), site.inherited.end());
  if (!options.wrap) subject.ranks = plan.processes.size();
  // The first rank sees only its own GPUs, and all of the job's are to be examined.
  if (options.pin == plan::Pin::rank && plan.gpus)
    subject.environment = plan::showing(*plan.gpus, site.gpus, subject.environment);
  return subject;
}

void check_after_failure(const doctor::Subject& subject, model::Evidence& evidence,
                         model::Diagnosis& diagnosis) {
  evidence.checks = doctor::checks_after_failure(subject, diagnosis, evidence);
  diagnosis::add_check_findings(evidence.checks, diagnosis);
}

}  // namespace safelaunch::supervisor
