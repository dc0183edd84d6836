#include "safelaunch/facts/saved_files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <re2/re2.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <boost/crc.hpp>
#include <cstring>
#include <set>

#include "safelaunch/util/file.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::facts {
namespace {

using Content = model::SavedFile::Content;

/// As in the probe's saves.py.
constexpr uint64_t sealed_bytes = 4096;
constexpr uint64_t longest_header = uint64_t{16} << 20U;

struct Ends {
  const util::Fd& file;
  uint64_t size;
  std::string head = read(0, sealed_bytes);
  std::string tail = read(size - std::min(size, sealed_bytes), sealed_bytes);

  [[nodiscard]] std::string read(uint64_t offset, uint64_t length) const {
    std::string bytes(length, '\0');
    bytes.resize(std::max<ssize_t>(::pread(file.get(), bytes.data(), length, static_cast<off_t>(offset)), 0));
    return bytes;
  }
};

bool is_text(std::string_view bytes) {
  return std::ranges::none_of(bytes,
                              [](unsigned char byte) { return byte < '\t' || (byte > '\r' && byte < 0x1b); });
}

/// The size that a safetensors file has by its header, if it is one.
std::optional<uint64_t> safetensors_size(const Ends& ends) {
  uint64_t header = 0;
  if (ends.head.size() <= sizeof header || ends.head[sizeof header] != '{') return std::nullopt;
  std::memcpy(&header, ends.head.data(), sizeof header);
  if (header > longest_header) return std::nullopt;
  static const RE2 offsets(R"("data_offsets":\s*\[\s*\d+,\s*(\d+))");
  const std::string text = ends.read(sizeof header, header);
  re2::StringPiece rest(text);
  uint64_t data = 0;
  for (uint64_t end = 0; RE2::FindAndConsume(&rest, offsets, &end);) data = std::max(data, end);
  return sizeof header + header + data;
}

/// The same for numpy.save's.
std::optional<uint64_t> npy_size(const Ends& ends) {
  static const RE2 header(R"('descr': '.[biufc](\d+)'.*'shape': \(([\d, ]*)\))", RE2::Latin1);
  uint64_t size = 0;
  std::string shape;
  if (!ends.head.starts_with("\x93NUMPY") || !RE2::PartialMatch(ends.head, header, &size, &shape))
    return std::nullopt;
  for (const auto& length : util::split(shape, ','))
    size *= util::parse_number<uint64_t>(util::trim(length)).value_or(1);
  return ends.head.find('\n', 10) + 1 + size;
}

/// What the file is, and whether its own format shows that its writer was stopped.
std::pair<Content, bool> classify(const Ends& ends, std::string_view path) {
  // A marker such as DONE is empty by design, and has no ending.
  if (ends.size == 0) return {Content::text, std::filesystem::path(path).has_extension()};
  // torch.save and numpy.savez write a zip archive, whose directory comes last.
  if (ends.head.starts_with("PK\x03\x04"))
    return {Content::archive, ends.tail.rfind("PK\x05\x06") == std::string::npos};
  if (const auto size = safetensors_size(ends)) return {Content::archive, ends.size < *size};
  if (const auto size = npy_size(ends)) return {Content::unknown, ends.size < *size};
  if (ends.size >= 2 && ends.head[0] == '\x80' && ends.head[1] >= 2 && ends.head[1] <= 5) {
    // A pickle ends in a full stop. torch's older format and joblib put raw data after or among theirs.
    const bool is_torchs = ends.head.starts_with("\x80\x02\x8a\x0a");
    return {Content::archive, !is_torchs && !ends.tail.ends_with('.')};
  }
  if (!is_text(ends.head)) return {Content::unknown, false};
  // In indented JSON an inner bracket is never first on its line.
  const auto end = util::trim(ends.tail);
  const bool is_closed =
      (end.ends_with('}') || end.ends_with(']')) && !end.ends_with("  }") && !end.ends_with("  ]");
  return {Content::text, path.ends_with(".json") && !is_closed};
}

std::string seal_of(const Ends& ends) {
  boost::crc_32_type checksum;
  checksum.process_bytes(ends.tail.data(), ends.tail.size());
  return fmt::format("{}:{}", ends.size, checksum.checksum());
}

}  // namespace

bool examine(model::SavedFile& file) {
  struct stat status{};
  if (::stat(file.path.c_str(), &status) != 0) return false;
  file.out_of_sight = false;
  if (S_ISDIR(status.st_mode)) file.content = Content::folder;
  // Opening a FIFO would wait for a writer.
  if (!S_ISREG(status.st_mode) || file.scratch) return S_ISDIR(status.st_mode) || S_ISREG(status.st_mode);
  const util::Fd opened(::open(file.path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!opened) return true;
  const Ends ends{opened, static_cast<uint64_t>(status.st_size)};
  const auto [content, is_cut_short] = classify(ends, file.path);
  file.content = content;
  static const RE2 weights_in_json(R"("[\w.]*weights?": *\[\s*\[)");
  file.weights |= content == Content::text && RE2::PartialMatch(ends.head, weights_in_json);
  file.damage = is_cut_short ? "is cut short" : "";
  if (!file.seal.empty() && !file.shared && file.seal != seal_of(ends))
    file.damage = "has since been changed by another program";
  return true;
}

bool are_the_same(const std::string& one, const std::string& other) {
  std::error_code error;
  if (std::filesystem::equivalent(one, other, error)) return true;
  const auto size = std::filesystem::file_size(one, error);
  if (error || size != std::filesystem::file_size(other, error)) return false;
  const auto open = [](const std::string& path) {
    return util::Fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  };
  const std::array files = {open(one), open(other)};
  // Its directory comes last, with a checksum of each part.
  const Ends first{files[0], size};
  return first.head.starts_with("PK\x03\x04") && first.tail == Ends{files[1], size}.tail;
}

void examine_all(std::vector<model::SavedFile>& files, const std::string& node) {
  std::set<std::string> nodes_in_sight = {node};
  for (auto& file : files) {
    file.out_of_sight = !examine(file);
    if (!file.out_of_sight && !file.scratch) nodes_in_sight.insert(file.node);
  }
  std::erase_if(files,
                [&](const auto& file) { return file.out_of_sight && nodes_in_sight.contains(file.node); });
}

}  // namespace safelaunch::facts
