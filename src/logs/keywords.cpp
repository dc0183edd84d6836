#include "safelaunch/logs/keywords.hpp"

#include <array>
#include <cstring>

#include "ascii.hpp"

namespace safelaunch::logs {

Keywords::Keywords(size_t least_length) { std::memset(&mask_, 0xff, std::min(least_length, sizeof mask_)); }

inline size_t Keywords::slot_of(const char* eight_bytes) const {
  uint64_t word = 0;
  std::memcpy(&word, eight_bytes, sizeof word);
  // Setting one bit of each byte folds case, and some punctuation with it.
  return ((word | 0x2020202020202020U) & mask_) * 0x9e3779b97f4a7c15U >> 48U;
}

void Keywords::add(std::string_view keyword, size_t owner) {
  std::string folded(keyword);
  std::ranges::transform(folded, folded.begin(), lower);
  const size_t slot = slot_of((folded + std::string(sizeof mask_, '\0')).data());
  filter_[slot] = 1;
  buckets_[slot >> 6U].push_back({std::move(folded), owner, slot});
}

template <typename Visit>
bool Keywords::search(std::string_view text, Visit visit) const {
  const auto look_closer = [&](size_t slot, size_t offset) {
    return std::ranges::any_of(buckets_[slot >> 6U], [&](const Entry& entry) {
      return entry.slot == slot && starts_with_folded(text.substr(offset), entry.keyword) &&
             visit(Hit{entry.owner, offset, entry.keyword.size()});
    });
  };
  const uint8_t* const filter = filter_.data();
  const char* const bytes = text.data();
  size_t offset = 0;
  for (; offset + 11 <= text.size(); offset += 4) {
    const char* const next = bytes + offset;
    if ((filter[slot_of(next)] | filter[slot_of(next + 1)] | filter[slot_of(next + 2)] |
         filter[slot_of(next + 3)]) == 0)
      continue;
    for (size_t index = 0; index < 4; ++index) {
      const size_t slot = slot_of(next + index);
      if (filter[slot] != 0 && look_closer(slot, offset + index)) return true;
    }
  }
  // The last bytes are copied, so that no load reaches past the text.
  std::array<char, 20> tail{};
  const size_t left = text.copy(tail.data(), tail.size(), offset);
  for (size_t index = 0; index < left; ++index) {
    const size_t slot = slot_of(tail.data() + index);
    if (filter[slot] != 0 && look_closer(slot, offset + index)) return true;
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
