#include "safelaunch/supervisor/scratch_directory.hpp"

#include <cstdlib>

#include "safelaunch/supervisor/run_directory.hpp"

namespace safelaunch::supervisor {

ScratchDirectory::~ScratchDirectory() {
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
}

const std::filesystem::path& ScratchDirectory::path() {
  // A socket's path holds 107 bytes, and PYTHONPATH cannot hold a colon.
  constexpr size_t longest_root = 60;
  for (const auto& root : {temporary_root().string(), std::string("/tmp"), std::string("/dev/shm")}) {
    if (!path_.empty()) break;
    std::string name = root + "/safelaunch-XXXXXX";
    if (root.size() <= longest_root && root.find(':') == std::string::npos &&
        ::mkdtemp(name.data()) != nullptr)
      path_ = name;
  }
  if (path_.empty()) throw std::system_error(util::last_error(), "no temporary folder");
  return path_;
}

}  // namespace safelaunch::supervisor
