#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "safelaunch/diagnosis/diagnose.hpp"
#include "safelaunch/logs/scanner.hpp"

// Any bytes get a verdict without a crash, and the same findings whole as in chunks.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace safelaunch;
  static const logs::Signatures signatures;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  // So few that small inputs overflow the store.
  const logs::Source source{.most_findings = 24};

  logs::Scanner whole(signatures, source);
  whole.feed(bytes);
  logs::Scanner chunked(signatures, source);
  const size_t chunk = size % 61 + 1;
  for (size_t done = 0; done < size; done += chunk) chunked.feed(bytes.substr(done, chunk));

  const model::Evidence evidence{.logs = {whole.finish()}};
  if (chunked.finish() != evidence.logs.front()) std::abort();
  const auto diagnosis = diagnosis::diagnose(evidence);
  if (diagnosis && diagnosis->summary.find('\x1b') != std::string::npos) std::abort();
  return 0;
}
