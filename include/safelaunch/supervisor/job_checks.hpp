#pragma once

#include "safelaunch/doctor/subject.hpp"
#include "safelaunch/model/evidence.hpp"
#include "safelaunch/plan/make_plan.hpp"

namespace safelaunch::supervisor {

/// This job, for the doctor's checks. Its Python is left unknown.
doctor::Subject subject_of(const plan::Options& options, const plan::Site& site, const model::Plan& plan);

/// Runs the quick checks that bear on a failure, and adds what they find to its evidence and its diagnosis.
void check_after_failure(const doctor::Subject& subject, model::Evidence& evidence,
                         model::Diagnosis& diagnosis);

}  // namespace safelaunch::supervisor
