#include "safelaunch/logs/keywords.hpp"

#include "ascii.hpp"

namespace safelaunch::logs {
namespace {

/// The last `shortest` bytes, in the top of a word. Setting a bit folds case, and some punctuation with it.
constexpr uint64_t rolled(uint64_t window, char next) {
  return window << 8U | uint64_t{static_cast<uint8_t>(next | 0x20)} << (64 - 8 * Keywords::shortest);
}

constexpr size_t slot_of(uint64_t window) { return (window >> 16U) * 0x9e3779b97f4a7c15U >> 48U; }

}  // namespace

void Keywords::add(std::string_view keyword, size_t owner) {
  uint64_t window = 0;
  for (const char c : keyword.substr(0, shortest)) window = rolled(window, c);
  filter_[slot_of(window)] = 1;
  std::string folded(keyword);
  std::ranges::transform(folded, folded.begin(), lower);
  by_start_[window].push_back({std::move(folded), owner});
}

template <typename Visit>
bool Keywords::search(std::string_view text, Visit visit) const {
  const uint8_t* const filter = filter_.data();
  uint64_t window = 0;
  for (const char& c : text) {
    window = rolled(window, c);
    if (filter[slot_of(window)] == 0) [[likely]] {
      continue;
    }
    const auto found = by_start_.find(window);
    if (found == by_start_.end()) continue;
    const size_t offset = static_cast<size_t>(&c - text.data()) + 1 - shortest;
    for (const auto& [keyword, owner] : found->second) {
      if (starts_with_folded(text.substr(offset), keyword) && visit(Hit{owner, offset, keyword.size()})) {
        return true;
      }
    }
  }
  return false;
}

bool Keywords::any_in(std::string_view text) const {
  return search(text, [](const Hit&) { return true; });
}

std::vector<Keywords::Hit> Keywords::all_in(std::string_view text) const {
  std::vector<Hit> hits;
  search(text, [&](const Hit& hit) {
    hits.push_back(hit);
    return false;
  });
  return hits;
}

}  // namespace safelaunch::logs
