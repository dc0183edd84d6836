#pragma once

#include "safelaunch/supervisor/witness.hpp"

// The error.json files that torch's @record writes.
namespace safelaunch::supervisor {

std::unique_ptr<Witness> make_error_file_witness(AttemptContext& attempt);

/// Copies the culprit's error.json, with its exit code, to the launcher's own TORCHELASTIC_ERROR_FILE, if it
/// has one.
void pass_on_error_file(const plan::Site& site, const model::Plan& plan, const model::Evidence& evidence,
                        const model::Diagnosis& diagnosis);

}  // namespace safelaunch::supervisor
