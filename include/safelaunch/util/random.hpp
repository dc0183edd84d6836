#pragma once

#include <string>

namespace safelaunch::util {

/// Lower-case letters and digits.
std::string random_word(size_t length);

std::string random_uuid();

}  // namespace safelaunch::util
