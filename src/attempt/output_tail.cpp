#include "safelaunch/attempt/output_tail.hpp"

#include <algorithm>

#include "safelaunch/util/text.hpp"

namespace safelaunch::attempt {

void OutputTail::feed(std::string_view bytes) {
  // find() is memchr, which is several times faster here than std::count.
  for (size_t at = bytes.find('\n'); at != std::string_view::npos; at = bytes.find('\n', at + 1)) ++newlines_;
  text_ += bytes.substr(bytes.size() - std::min(bytes.size(), kept_bytes));
  if (text_.size() > 2 * kept_bytes) text_.erase(0, text_.size() - kept_bytes);
}

std::vector<model::Quote> OutputTail::last_lines(const std::string& source) const {
  std::vector<model::Quote> quotes;
  const auto lines = util::split(text_, '\n');
  uint64_t number = newlines_ + 1;
  for (auto line = lines.rbegin(); line != lines.rend() && quotes.size() < kept_lines; ++line, --number) {
    auto drawn = std::string_view(*line).substr(0, line->find_last_not_of('\r') + 1);
    drawn.remove_prefix(drawn.rfind('\r') + 1);
    auto text = util::printable(drawn, 1000);
    if (!util::trim(text).empty()) quotes.push_back({source, number, std::move(text)});
  }
  std::reverse(quotes.begin(), quotes.end());
  return quotes;
}

}  // namespace safelaunch::attempt
