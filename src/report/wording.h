// The words and cells that the reports of several commands share.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/analysis/budget.h"
#include "eaves/render/document.h"

namespace eaves::report {

inline constexpr std::string_view kRestInCsv = "--csv writes them all.";
inline constexpr std::string_view kRestInJson = "--json writes them all.";

/// `part` over `whole`, or 0.
inline double fraction_of(Nanoseconds part, Nanoseconds whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

/// "-" for no time.
inline std::string time_or_dash(double nanoseconds) {
  return std::abs(nanoseconds) < 0.5 ? "-" : format_time(nanoseconds);
}

inline std::string format_rate(double bytes_per_second) { return format_si(bytes_per_second, "B/s"); }

/// "optimizer state" for "optimizer_state".
inline std::string spaced(std::string_view name) {
  std::string text(name);
  std::ranges::replace(text, '_', ' ');
  return text;
}

/// What a line of the budget is called in a sentence or a row, and in a narrow column's heading.
struct LineWords {
  std::string_view name;
  std::string_view brief;
};
LineWords words_for(analysis::Line line, bool on_gpu);

inline render::Cell text_cell(std::string_view text) { return {std::string(text)}; }

std::vector<std::string> messages_of(const auto& warnings) {
  std::vector<std::string> messages;
  messages.reserve(warnings.size());
  for (const auto& warning : warnings) messages.push_back(warning.message);
  return messages;
}

/// A document whose summary is all of it.
render::Document one_section(const std::string& kind, std::string headline, std::function<void(render::Writer&)> write);

/// The section "more", with which a summary ends: it names the parts of --show.
render::Section more_section(std::span<const std::string_view> parts);

}  // namespace eaves::report
