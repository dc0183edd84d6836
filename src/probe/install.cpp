#include "safelaunch/probe/install.hpp"

#include "safelaunch/util/embedded_file.hpp"
#include "safelaunch/util/file.hpp"

asm(".pushsection .rodata\n"
    "safelaunch_probe_native_start: .incbin \"" WORKER_LIBRARY_FILE
    "\"\n"
    "safelaunch_probe_native_end:\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char safelaunch_probe_native_start[],
    safelaunch_probe_native_end[];

namespace safelaunch::probe {

std::span<const util::EmbeddedFile> python_files();

void install(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder / "_safelaunch/adapters");
  std::filesystem::permissions(folder, std::filesystem::perms::owner_all);
  const auto write = [&](std::string_view name, std::string_view content) {
    if (util::read_file(folder / name) == content) return;
    if (const auto error = util::replace_file(folder / name, content)) {
      throw std::system_error(error, "cannot write the probe to " + folder.string());
    }
  };
  write("_safelaunch/probe_native.so", {safelaunch_probe_native_start, safelaunch_probe_native_end});
  for (const auto& file : python_files()) write(file.name, file.text);
}

}  // namespace safelaunch::probe
