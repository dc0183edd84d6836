#include "safelaunch/report/checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "safelaunch/util/text.hpp"

namespace safelaunch::report {
namespace {

using CheckStatus = model::Check::Status;

std::string wrap_under(size_t indent, std::string_view text, size_t width) {
  std::string wrapped;
  size_t column = indent;
  for (const std::string& word : util::split(text, ' ')) {
    if (column > indent) {
      const bool fits = column + 1 + word.size() <= width;
      wrapped += fits ? " " : "\n" + std::string(indent, ' ');
      column = fits ? column + 1 : indent;
    }
    wrapped += word;
    column += word.size();
  }
  return wrapped + "\n";
}

/// The problems come last, where they stay on the screen. Checks skipped for one reason share a row.
std::vector<model::Check> in_reading_order(std::vector<model::Check> checks) {
  std::ranges::stable_sort(checks, {}, &model::Check::status);
  std::vector<model::Check> rows;
  for (const model::Check& check : checks) {
    std::vector<std::string> alike;
    for (const model::Check& other : checks) {
      if (other.status == CheckStatus::skip && other.detail == check.detail) alike.push_back(other.id);
    }
    if (check.status != CheckStatus::skip || alike.size() == 1) {
      rows.push_back(check);
    } else if (check.id == alike.front()) {
      rows.push_back({fmt::format("{} checks", alike.size()), check.status,
                      fmt::format("{}: {}", check.detail, util::join(alike, ", ")), check.advice});
    }
  }
  return rows;
}

}  // namespace

std::string format_checks(const std::vector<model::Check>& checks, size_t width, bool colour) {
  constexpr std::array<std::string_view, 4> styles{"32", "2", "1;33", "1;31"};
  size_t id_width = 0;
  for (const model::Check& check : checks) id_width = std::max(id_width, check.id.size());
  const size_t indent = id_width + 8;

  std::string text;
  for (const model::Check& check : in_reading_order(checks)) {
    const std::string status = fmt::format("{:4}", name_of(check.status));
    text += colour ? fmt::format("\033[{}m{}\033[0m", styles.at(static_cast<size_t>(check.status)), status)
                   : status;
    text += fmt::format("  {:{}}  {}", check.id, id_width, wrap_under(indent, check.detail, width));
    if (!check.advice.empty())
      text += fmt::format("{:>{}}{}", "-> ", indent + 3, wrap_under(indent + 3, check.advice, width));
  }
  return text;
}

std::string count_checks(const std::vector<model::Check>& checks) {
  const auto count = [&](CheckStatus status) {
    return std::ranges::count(checks, status, &model::Check::status);
  };
  return fmt::format("{} failed, {} warning{}, {} ok, {} skipped", count(CheckStatus::fail),
                     count(CheckStatus::warn), count(CheckStatus::warn) == 1 ? "" : "s",
                     count(CheckStatus::ok), count(CheckStatus::skip));
}

}  // namespace safelaunch::report
