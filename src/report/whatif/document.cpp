#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "../critical_path.h"
#include "../profile/wording.h"
#include "../wording.h"
#include "eaves/process/child.h"
#include "eaves/report/whatif_report.h"

namespace eaves::report {
namespace changed {
namespace {

using namespace analysis;
using namespace render;

constexpr auto kShowParts = std::to_array<std::string_view>({"before", "after"});

bool changes_nothing(const WhatIf& result) {
  const auto before = static_cast<double>(result.recorded.replay.replayed);
  return std::max(before - result.step.low, result.step.high - before) <= 0.001 * before;
}

std::string headline_of(const WhatIf& result) {
  const Replay& replay = result.recorded.replay;
  const std::string_view what =
      result.recorded.ranks.front().step_source == StepSource::None ? "the recording" : "a step";
  if (result.change.empty()) return fmt::format("With no change, {} takes {}.", what, format_time(replay.replayed));
  if (changes_nothing(result))
    return fmt::format("Estimate: no change, as {} still takes {}.", what, format_time(replay.replayed));
  const double gain = static_cast<double>(replay.replayed) - result.step.likely;
  const double share = replay.replayed > 0 ? gain / static_cast<double>(replay.replayed) : 0;
  return fmt::format("Estimate: {} takes {} ({} to {}) instead of {}, {}.", what, format_time(result.step.likely),
                     format_time(result.step.low), format_time(result.step.high), format_time(replay.replayed),
                     std::abs(share) < 0.001
                         ? "which is no change"
                         : fmt::format("{} {}", format_share(std::abs(share)), gain > 0 ? "less" : "more"));
}

Nanoseconds time_of(const CriticalPath& kinds, PathKind kind) {
  const auto found = std::ranges::find(kinds, kind, &PathEntry::kind);
  return found == kinds.end() ? 0 : found->time;
}

void kinds_section(Writer& out, const WhatIf& result) {
  const Replay& replay = result.recorded.replay;
  // With another GPU the profiler is gone. Otherwise both steps hold it, and it shows in neither's host work.
  CriticalPath before = by_kind(replay.critical_path);
  const CriticalPath after = by_kind(result.critical_path);
  const auto host = std::ranges::find(before, PathKind::Host, &PathEntry::kind);
  if (host != before.end() && replay.profiler > 0 && host->time >= replay.profiler) {
    host->time -= replay.profiler;
    before.push_back({.kind = PathKind::Profiler, .time = replay.profiler});
  }
  CriticalPath both = before;
  both.insert(both.end(), after.begin(), after.end());
  render::Table table{{{"Critical path", Holds::Text}, {"before"}, {"after"}}};
  StackedBars chart{.title = "The critical path, before and after",
                    .bars = {{.label = "before", .total = format_time(replay.replayed)},
                             {.label = "after", .total = format_time(result.step.likely)}}};
  for (const PathEntry& entry : by_kind(both)) {
    const std::string label(label_of(entry.kind));
    table.rows.push_back({{.text = label, .swatch = colour_of(entry.kind)},
                          time_cell(time_of(before, entry.kind)),
                          time_cell(time_of(after, entry.kind))});
    chart.parts.push_back({label, colour_of(entry.kind)});
    chart.bars[0].parts.push_back(static_cast<double>(time_of(before, entry.kind)));
    chart.bars[1].parts.push_back(static_cast<double>(time_of(after, entry.kind)));
  }
  table.footer = {{"total"}, time_cell(replay.replayed), time_cell(std::llround(result.step.likely))};
  out.chart(chart);
  out.table(table);
}

void assumptions_section(Writer& out, const WhatIf& result) {
  out.fact("Replay", replay_sentence(result.recorded.replay));
  if (!result.assumptions.empty()) out.heading("What the estimate assumes");
  for (const std::string& assumption : result.assumptions) out.note(assumption);
}

}  // namespace
}  // namespace changed

std::span<const std::string_view> whatif_detail_names() { return changed::kShowParts; }

template <>
render::Document document_of(const analysis::WhatIf& result) {
  using namespace changed;
  const bool by_rank = result.recorded.ranks.size() > 1;
  const auto path = [by_rank](const char* title, const CriticalPath& entries) {
    return [title, &entries, by_rank](Writer& out) { path_table(out, title, entries, by_rank); };
  };
  const std::string change = result.change.empty() ? "" : "Change: " + process::shell_line(result.change.arguments());
  return {
      .kind = "what-if",
      .headline = fmt::format("{} Its critical path is {}{}.", headline_of(result),
                              result.change.empty() ? "" : "then ", path_shares(result.critical_path)),
      .subject = {profiled::subject_of(result.recorded), change},
      .alert = result.recorded.partial ? "Part of the recording is missing, so the estimate is for what is left." : "",
      .caution = profiled::cpu_wait_sentence(result.recorded),
      .warnings = messages_of(result.recorded.warnings),
      .sections = {{"kinds", "Before and after", [&result](Writer& out) { kinds_section(out, result); }},
                   {"after", "What limits the job next", path("What limits the job next", result.critical_path), 200},
                   {"before", "What limits it now",
                    path("What limits the job now", result.recorded.replay.critical_path), 200},
                   {"assumptions", "Assumptions", [&result](Writer& out) { assumptions_section(out, result); }},
                   more_section(kShowParts)},
      .summary = {{changes_nothing(result) ? "assumptions" : "kinds"},
                  {"after", 6},
                  {changes_nothing(result) ? "kinds" : "assumptions"},
                  {"more"}}};
}

}  // namespace eaves::report
