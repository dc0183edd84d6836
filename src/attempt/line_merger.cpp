#include "safelaunch/attempt/line_merger.hpp"

#include <algorithm>
#include <utility>

#include "safelaunch/util/text.hpp"

namespace safelaunch::attempt {
namespace {

/// Whether the text leaves a mark on a terminal, and is not only colours and cursor movements.
bool shows(std::string_view text) {
  constexpr size_t longest_movement = 256;
  return text.size() > longest_movement || !util::trim(util::printable(text)).empty();
}

/// Whether the text ends as a progress bar does that wipes itself: "\r     \r".
bool wipes_line(std::string_view text) {
  if (!text.ends_with('\r')) return false;
  text.remove_suffix(1);
  const size_t start = text.rfind('\r');
  return start != std::string_view::npos && start + 1 < text.size() && !shows(text.substr(start + 1));
}

void append_prefixed(std::string_view bytes, const std::string& prefix, char last, std::string& out) {
  const bool has_returns = bytes.find('\r') != std::string_view::npos;
  while (!bytes.empty()) {
    const size_t end = has_returns ? bytes.find_first_of("\r\n") : bytes.find('\n');
    const auto piece = bytes.substr(0, end == std::string_view::npos ? end : end + 1);
    const bool starts_line = last == '\n' || (last == '\r' && piece[0] != '\n');
    if (starts_line && piece[0] != '\r') out += prefix;
    out += piece;
    last = piece.back();
    bytes.remove_prefix(piece.size());
  }
}

}  // namespace

size_t LineMerger::add_source(std::string prefix) {
  sources_.push_back({.prefix = std::move(prefix)});
  return sources_.size() - 1;
}

void LineMerger::feed(size_t source, std::string_view bytes, util::Seconds now, std::string& out) {
  if (bytes.empty()) return;
  if (holder_ == source) {
    // The holder finishes its line, and then queues like the rest.
    const size_t newline = queue_.empty() ? std::string_view::npos : bytes.find('\n');
    const auto rest_of_line = bytes.substr(0, newline == std::string_view::npos ? newline : newline + 1);
    emit(source, rest_of_line, now, out);
    bytes.remove_prefix(rest_of_line.size());
  } else if (queue_.empty() && !must_wait(source, now)) {
    emit(source, std::exchange(bytes, {}), now, out);
  }
  if (!bytes.empty()) {
    if (sources_.at(source).waiting.empty()) queue_.push_back(source);
    sources_.at(source).waiting += bytes;
  }
  release(now, out);
}

void LineMerger::close(size_t source, util::Seconds now, std::string& out) {
  sources_.at(source).closed = true;
  release(now, out);
}

void LineMerger::tick(util::Seconds now, std::string& out) { release(now, out); }

void LineMerger::interject(std::string_view lines, util::Seconds now, std::string& out) {
  end_open_line(out);
  out += lines;
  release(now, out);
}

void LineMerger::reset(std::string& out) {
  for (auto& source : sources_) source.closed = true;
  release({}, out);
  sources_.clear();
  holder_.reset();
}

bool LineMerger::must_wait(size_t source, util::Seconds now) const {
  return holder_ && holder_ != source && !is_bar_ && !sources_.at(*holder_).closed &&
         now - opened_at_ < patience;
}

void LineMerger::release(util::Seconds now, std::string& out) {
  while (!queue_.empty() && !must_wait(queue_.front(), now)) {
    // Finished lines go first, as the first unfinished one will hold the console again.
    for (const size_t source : queue_) {
      auto& waiting = sources_.at(source).waiting;
      const size_t finished = waiting.rfind('\n') + 1;
      emit(source, std::string_view(waiting).substr(0, finished), now, out);
      waiting.erase(0, finished);
    }
    std::erase_if(queue_, [&](size_t source) { return sources_.at(source).waiting.empty(); });
    if (queue_.empty()) return;
    const size_t next = queue_.front();
    queue_.pop_front();
    emit(next, std::exchange(sources_.at(next).waiting, {}), now, out);
  }
}

void LineMerger::end_open_line(std::string& out) {
  if (line_open_) out += '\n';
  if (holder_) {
    sources_.at(*holder_).broken = true;
    sources_.at(*holder_).last = '\n';
  }
  line_open_ = is_bar_ = false;
  holder_.reset();
}

void LineMerger::make_way(std::string_view bytes, std::string& out) {
  // On a terminal, bars draw over each other and move the cursor by themselves; a newline would scroll them.
  const size_t first_break = bytes.find_first_of("\r\n");
  const bool redraws =
      !shows(bytes.substr(0, first_break)) ||
      (out.empty() && holder_ && sources_.at(*holder_).last == '\r' && bytes.ends_with('\r'));
  if (!terminal_ || !is_bar_ || !redraws) end_open_line(out);
}

void LineMerger::emit(size_t source, std::string_view bytes, util::Seconds now, std::string& out) {
  auto& from = sources_.at(source);
  if (!bytes.empty() && std::exchange(from.broken, false) && bytes.front() == '\n') bytes.remove_prefix(1);
  if (bytes.empty()) return;
  if (line_open_ && holder_ != source) make_way(bytes, out);

  if (from.prefix.empty()) {
    out += bytes;
  } else {
    append_prefixed(bytes, from.prefix, from.last, out);
  }
  from.last = bytes.back();

  const auto unfinished = bytes.substr(bytes.rfind('\n') + 1);
  const bool continues = line_open_ && unfinished.size() == bytes.size();
  if (!continues) opened_at_ = now;
  is_bar_ = (continues && is_bar_) || unfinished.find('\r') != std::string_view::npos;
  line_open_ = continues || !unfinished.empty();
  if (terminal_ &&
      (wipes_line(unfinished) || (!continues && !is_bar_ && util::printable(unfinished).empty()))) {
    line_open_ = is_bar_ = false;
  }
  holder_ = line_open_ ? std::optional(source) : std::nullopt;
}

}  // namespace safelaunch::attempt
