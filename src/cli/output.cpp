#include "output.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "destinations.h"
#include "eaves/base/environment.h"
#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/text.h"
#include "eaves/report/comparison_report.h"
#include "eaves/report/estimate_report.h"
#include "eaves/report/memory_report.h"
#include "eaves/report/plan_report.h"
#include "eaves/report/sweep_report.h"
#include "eaves/report/tune_report.h"
#include "eaves/report/whatif_report.h"

namespace eaves::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kDefaultTop = 25;

std::vector<std::string> parse_details(std::string_view text, std::span<const std::string_view> known) {
  if (text == "all") return {known.begin(), known.end()};
  std::vector<std::string> details;
  for (const std::string_view word : split_list(text)) {
    if (std::ranges::find(known, word) == known.end()) {
      throw UsageError(fmt::format("--show takes {}, all; not '{}'", joined(known), word));
    }
    details.emplace_back(word);
  }
  return details;
}

/// Only the summary has a projection.
bool needs_summary(const analysis::Profile& profile) { return profile.projection.has_value(); }
bool needs_summary(const auto& /*result*/) { return false; }

std::string text_of(const auto& result, const OutputRequest& request) {
  const report::TextStyle style = terminal_style();
  std::vector<std::string> parts;
  if (request.details.empty() || needs_summary(result)) parts.push_back(report::summary_text(result, style));
  for (const std::string& name : request.details)
    parts.push_back(report::detail_text(result, name, request.top, style));
  return joined(parts, "\n");
}

void write_tables(const std::vector<report::CsvFile>& tables, const OutputRequest& request) {
  const fs::path folder = request.csv.value_or("");
  for (const report::CsvFile& table : tables) {
    for (const fs::path& input : request.inputs) refuse_to_overwrite(input, folder / table.name);
  }
  for (const report::CsvFile& table : tables) write_file(folder / table.name, table.content);
}

void write_files(const auto& result, const OutputRequest& request) {
  if (request.kept_json) write_file(*request.kept_json, report::to_json(result));
  if (request.json && request.json != "-") write_file(*request.json, report::to_json(result));
  if (request.html) write_file(*request.html, report::to_html(result));
  if (request.csv) write_tables(report::to_csv(result), request);
}

}  // namespace

void notify(std::string_view message) { fmt::print(stderr, "eaves: {}\n", printable(message)); }

void warn(std::string_view message) { fmt::print(stderr, "warning: {}\n", printable(message)); }

bool is_capable_terminal(int descriptor) { return isatty(descriptor) != 0 && environment_variable("TERM") != "dumb"; }

report::TextStyle terminal_style() {
  constexpr std::size_t kNarrowest = 60;
  constexpr std::size_t kWidest = 200;
  report::TextStyle style;
  style.colour = is_capable_terminal(STDOUT_FILENO) && environment_variable("NO_COLOR").value_or("").empty();
  if (winsize size{}; ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
    style.width = std::clamp<std::size_t>(size.ws_col, kNarrowest, kWidest);
  }
  return style;
}

std::vector<Option> output_options(std::span<const std::string_view> details) {
  std::vector<std::string> parts(details.begin(), details.end());
  parts.emplace_back("all");
  return {
      {"--show", "PARTS", "print these instead of the summary: " + joined(parts), parts},
      {"--top", "N", fmt::format("rows in each table of --show (default {}; 0 for all)", kDefaultTop)},
      {"--json", "FILE", "write the whole result; - prints it instead of the text"},
      {"--csv", "DIR", "write every table as a CSV file"},
      {"--html", "FILE", "write the report as one HTML file that works offline"},
  };
}

OutputRequest parse_output_request(const Invocation& invocation, std::span<const std::string_view> details) {
  OutputRequest request;
  if (const auto wanted = invocation.value("--show")) request.details = parse_details(*wanted, details);
  request.top = static_cast<std::size_t>(invocation.integer("--top", kDefaultTop, 0));
  request.json = invocation.value("--json");
  request.csv = invocation.value("--csv");
  request.html = invocation.value("--html");
  request.inputs = named_inputs(invocation);
  return request;
}

template <class Result>
void deliver_result(const Result& result, const Result& shareable, const OutputRequest& request) {
  for (const std::string& warning : report::document_of(result).warnings) warn(warning);
  const std::string text = request.json == "-" ? report::to_json(shareable) : text_of(result, request);
  // The files come first: a reader such as `head` ends this program in the middle of the text.
  try {
    write_files(shareable, request);
  } catch (const Error&) {
    fmt::print("{}", text);
    throw;
  }
  fmt::print("{}", text);
  if (request.html) print_path("Report", *request.html, request);
}

template void deliver_result(const analysis::Profile&, const analysis::Profile&, const OutputRequest&);
template void deliver_result(const analysis::Comparison&, const analysis::Comparison&, const OutputRequest&);
template void deliver_result(const analysis::WhatIf&, const analysis::WhatIf&, const OutputRequest&);
template void deliver_result(const analysis::SnapshotUse&, const analysis::SnapshotUse&, const OutputRequest&);
template void deliver_result(const sweep::Sweep&, const sweep::Sweep&, const OutputRequest&);
template void deliver_result(const tune::Tuning&, const tune::Tuning&, const OutputRequest&);
template void deliver_result(const plan::Planning&, const plan::Planning&, const OutputRequest&);
template void deliver_result(const estimate::Estimation&, const estimate::Estimation&, const OutputRequest&);

void print_path(std::string_view label, const fs::path& path, const OutputRequest& request) {
  fmt::print(request.json == "-" ? stderr : stdout, "{:<10}{}\n", label, printable(path.string()));
}

}  // namespace eaves::cli
