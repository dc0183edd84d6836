#pragma once

#include "safelaunch/util/embedded_file.hpp"

namespace safelaunch::doctor {

std::span<const util::EmbeddedFile> python_scripts();

}  // namespace safelaunch::doctor
