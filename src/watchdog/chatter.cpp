#include "safelaunch/watchdog/chatter.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "safelaunch/util/text.hpp"

namespace safelaunch::watchdog {
namespace {

constexpr size_t judged_bytes = 512;

constexpr std::array waiting_phrases = {"still waiting", "waiting for", "waiting on", "waiting until",
                                        "waiting...",    "not ready",   "heartbeat",  "keepalive",
                                        "keep-alive",    "is alive",    "still alive"};
/// Busy jobs print these too, as in "Running: 4, Waiting: 6".
constexpr std::array doubtful_words = {"waiting", "still ", "retrying", "polling", "timed out"};

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// In lower case, and without times of day such as 12:00:01,250.
std::string essence_of(std::string_view line) {
  std::string essence;
  for (size_t i = 0; i < line.size(); ++i) {
    const bool is_time = i + 5 < line.size() && line[i] == ':' && line[i + 3] == ':' &&
                         is_digit(line[i + 1]) && is_digit(line[i + 5]);
    if (is_time) {
      while (!essence.empty() && is_digit(essence.back())) essence.pop_back();
      i = std::min(line.find_first_not_of("0123456789:.,", i), line.size()) - 1;
    } else {
      essence += static_cast<char>(std::tolower(static_cast<unsigned char>(line[i])));
    }
  }
  return essence;
}

}  // namespace

Said Chatter::feed(std::string_view bytes) {
  // Of a flood, the end is enough.
  if (bytes.size() > judged_bytes) {
    bytes.remove_prefix(bytes.size() - judged_bytes);
    const size_t cut = bytes.find_first_of("\r\n");
    if (cut < bytes.size() / 2) bytes.remove_prefix(cut + 1);
    unfinished_.clear();
  }
  Said most = Said::nothing;
  for (const char c : bytes) {
    if (c == '\n' || c == '\r') {
      redrawing_ = c == '\r';
    } else {
      unfinished_ += c;
    }
    if (c == '\n' || c == '\r' || unfinished_.size() == judged_bytes)
      most = std::max(most, judge(std::exchange(unfinished_, {})));
  }
  // A row of dots that grows says as much as a repeated line.
  if (most == Said::nothing && bytes.size() < 3 && unfinished_.size() > bytes.size()) most = Said::again;
  return most;
}

Said Chatter::judge(std::string_view line) {
  const std::string essence = essence_of(line);
  const auto mentions = [&](const char* words) { return essence.find(words) != std::string::npos; };
  // "loss 0.3, waiting for data 0.1 s" is a report of progress all the same.
  const auto about = [&](const auto& list) {
    return !mentions("loss") && std::any_of(list.begin(), list.end(), mentions);
  };
  if (util::trim(essence).empty() || about(waiting_phrases)) return Said::nothing;

  const size_t hash = std::hash<std::string>()(essence);
  const bool repeated = std::find(recent_.begin(), recent_.end(), hash) != recent_.end();
  if (!repeated) recent_.at(next_++ % recent_.size()) = hash;
  if (about(doubtful_words)) return repeated ? Said::nothing : Said::again;
  return repeated ? Said::again : Said::news;
}

bool Chatter::ends_in_prompt() const {
  const auto text = util::printable(unfinished_, judged_bytes);
  const auto line = util::trim(text);
  return !redrawing_ && !line.empty() &&
         std::string_view("?:>])").find(line.back()) != std::string_view::npos;
}

}  // namespace safelaunch::watchdog
