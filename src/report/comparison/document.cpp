#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "../profile/wording.h"
#include "../roofline_chart.h"
#include "../selection.h"
#include "../wording.h"
#include "eaves/base/text.h"
#include "eaves/report/comparison_report.h"
#include "wording.h"

namespace eaves::report {
namespace compared {
namespace {

using namespace analysis;
using namespace render;
using render::Cell, render::Column, render::Row, render::Table;

constexpr auto kShowParts = std::to_array<std::string_view>({"lines", "phases", "operators", "shapes"});

Cell signed_cell(Nanoseconds time) { return {signed_time(time), static_cast<double>(time)}; }
Cell amount_cell(Nanoseconds time) { return number_cell(time, time_or_dash); }
Cell noise_cell(std::optional<Nanoseconds> noise) {
  return noise ? Cell{"± " + format_time(*noise), static_cast<double>(*noise)} : Cell{};
}

/// `changes` are largest first.
Cell change_cell(const Change& change, const std::vector<Change>& changes) {
  Cell cell = signed_cell(change.delta());
  cell.bar = std::min(1.0, fraction_of(std::abs(change.delta()), std::abs(changes.front().delta())));
  return cell;
}

Table budget_table(const Comparison& comparison, const std::vector<Change>& changes, std::string title) {
  Table table{{{std::move(title), Holds::Text},
               {"A"},
               {"B"},
               {"change"},
               {"noise", Holds::Number, "half the width of the change's 95% confidence interval"}}};
  for (const Change& change : leading_changes(changes, 0)) {
    table.rows.push_back({{label_of(change)},
                          amount_cell(change.a.time),
                          amount_cell(change.b.time),
                          change_cell(change, changes),
                          noise_cell(change.noise)});
  }
  table.footer = {{"total"},
                  amount_cell(comparison.a.mean),
                  amount_cell(comparison.b.mean),
                  signed_cell(comparison.delta()),
                  noise_cell(comparison.noise)};
  return table;
}

void lines_section(Writer& out, const Comparison& comparison) {
  out.table(budget_table(comparison, comparison.lines, "Budget, per step"));
}

void phases_section(Writer& out, const Comparison& comparison) {
  if (!out.in_summary()) return out.table(budget_table(comparison, comparison.phases, "Phase, per step"));
  const auto text_of = [](const Change& phase) { return fmt::format("{} {}", phase.name, signed_time(phase.delta())); };
  out.fact("Phases", joined(leading_changes(comparison.phases, 0), ", ", text_of) + '.');
}

void budget_section(Writer& out, const Comparison& comparison) {
  StackedBars chart{.title = "The mean step",
                    .bars = {{.label = "A", .total = format_time(comparison.a.mean)},
                             {.label = "B", .total = format_time(comparison.b.mean)}}};
  std::array tips{Tip("A: " + comparison.a.device), Tip("B: " + comparison.b.device)};
  for (const Line line : kLines) {
    const Change& change = *std::ranges::find(comparison.lines, to_string(line), &Change::name);
    chart.parts.push_back({label_of(change), profiled::colour_of(line)});
    const std::array times{change.a.time, change.b.time};
    for (std::size_t side = 0; side < times.size(); ++side) {
      chart.bars[side].parts.push_back(static_cast<double>(times[side]));
      chart.bars[side].tip = tips[side].row(label_of(change), times[side] > 0 ? format_time(times[side]) : "").str();
    }
  }
  out.chart(chart);
  lines_section(out, comparison);
  phases_section(out, comparison);
  out.note("The tables explain the change between the mean steps, because medians do not add up.");
}

void verdict_section(Writer& out, const Comparison& comparison) {
  out.fact("Verdict", verdict_sentence(comparison));
  out.fact("Gate", gate_sentence(comparison));
}

void noise_section(Writer& out, const Comparison& comparison) {
  out.fact("Noise", noise_sentence(comparison));
  const std::size_t longest = std::max(comparison.a.steps.size(), comparison.b.steps.size());
  if (longest < 2 || !out.on_page()) return;
  Plot plot{.title = "Each step",
            .x = {.title = "step, in order", .unit = Unit::Whole, .from = 1},
            .y = {.unit = Unit::Time},
            .height = 200,
            .legend = {{"A", Colour::Blue, Symbol::Circle}, {"B", Colour::Orange, Symbol::Square}}};
  const std::array jobs{&comparison.a, &comparison.b};
  for (std::size_t side = 0; side < jobs.size(); ++side) {
    const LegendEntry& style = plot.legend[side];
    Series& series = plot.series.emplace_back(Series{.colour = style.colour});
    for (const Nanoseconds step : first(jobs[side]->steps, out.limit())) {
      series.points.push_back({static_cast<double>(series.points.size() + 1), static_cast<double>(step)});
      plot.marks.push_back({series.points.back(), style.colour, style.shape, 4,
                            Tip(fmt::format("{}: {}", style.label, format_time(step))).str()});
    }
  }
  out.chart(plot);
  out.left_out(out.limit(), longest, "steps", kRestInCsv);
}

Cell roof_cell(const Share& share) {
  if (!share.point || !share.point->bound) return {place_of(share)};
  return {place_of(share), fraction_of(*share.point->bound, share.point->time)};
}

Table work_table(const Writer& out, const Comparison& comparison, const std::vector<Change>& changes, bool by_shape) {
  const Shown roofline = by_shape && out.in_summary() ? Shown::IfRoom : Shown::Always;
  Table table{
      {{by_shape ? "By shape, per step" : "By operator, per step", Holds::Name},
       {"shapes", Holds::Name},
       {"A"},
       {"B"},
       {"change"},
       {"speed-up", Holds::Number, "A's time over B's"},
       {"A: of roofline", Holds::Number,
        "the share of the hardware's limit that it reaches, and which limit; its rate if the limits are unknown",
        roofline},
       {"B: of roofline", Holds::Number, {}, roofline}}};
  const std::size_t top = std::min(std::max<std::size_t>(1, out.limit()), changes.size());
  for (const Change& change : out.in_summary() ? leading_work(changes, top) : leading_changes(changes, top)) {
    table.rows.push_back({{label_of(change)},
                          {change.shapes},
                          amount_cell(change.a.time),
                          amount_cell(change.b.time),
                          out.in_summary() ? signed_cell(change.delta()) : change_cell(change, changes),
                          number_cell(change.speedup(), format_factor),
                          roof_cell(change.a),
                          roof_cell(change.b)});
  }
  if (!out.in_summary())
    table.footer = {
        {"total"}, {}, amount_cell(comparison.a.mean), amount_cell(comparison.b.mean), signed_cell(comparison.delta())};
  return table;
}

void operators_section(Writer& out, const Comparison& comparison) {
  if (comparison.operators.empty())
    return out.absent("A saved result has no operators to compare; give its run folder.");
  out.table(work_table(out, comparison, comparison.operators, false));
  if (out.in_summary()) return;
  out.note(
      "An operator is the outermost call that does the work, under one name for all its backends. The rows in "
      "parentheses are the rest of the step.");
}

void shapes_section(Writer& out, const Comparison& comparison) {
  const auto shaped = [&](const Change& change) {
    return out.in_summary() ? change.shapes.starts_with('[') : !change.shapes.empty();
  };
  if (std::ranges::none_of(comparison.shapes, shaped))
    return out.absent("Both jobs need shapes; `eaves analyze` says how to record them.");
  out.table(work_table(out, comparison, comparison.shapes, true));
}

/// Gives two plots the same axes, so that a mark's move can be read from one to the other.
void share_axes(std::array<Plot, 2>& plots) {
  const auto reach = [](Axis& axis, double value) {
    axis.from = std::min(axis.from.value_or(value), value);
    axis.to = std::max(axis.to.value_or(value), value);
  };
  Axis x = plots[0].x;
  Axis y = plots[0].y;
  for (const Plot& plot : plots) {
    for (const Mark& mark : plot.marks) {
      reach(x, mark.at.x);
      reach(y, mark.at.y);
    }
    for (const Roof& roof : plot.flat_roofs) reach(y, roof.per_second);
    for (const auto& end : {plot.x.from, plot.x.to}) {
      if (end) reach(x, *end);
    }
    for (const auto& end : {plot.y.from, plot.y.to}) {
      if (end) reach(y, *end);
    }
  }
  for (Plot& plot : plots) {
    plot.x = x;
    plot.y = y;
  }
}

void rooflines_section(Writer& out, const Comparison& comparison) {
  if (!out.on_page()) return out.fact("Roofline", missing_limits_sentence(comparison));
  const auto plot_of = [&](const Roofline& roofline) {
    return roofline_chart(roofline, worth_plotting(roofline, first(roofline.points, out.limit())));
  };
  const std::array jobs{&comparison.a, &comparison.b};
  std::array plots{plot_of(comparison.a.roofline), plot_of(comparison.b.roofline)};
  share_axes(plots);
  for (std::size_t side = 0; side < jobs.size(); ++side) {
    const char name = side == 0 ? 'A' : 'B';
    const Roofline& roofline = jobs[side]->roofline;
    plots[side].title = fmt::format("{}: {}", name, jobs[side]->device);
    if (plots[side].marks.empty()) {
      out.absent(fmt::format("No operator of {} has a known cost; `eaves analyze` says why.", name));
      continue;
    }
    out.chart(plots[side]);
    out.left_out(out.limit(), roofline.points.size(), "operators and shapes", kRestInCsv);
    if (!roofline.ceilings)
      out.note(fmt::format("The limits of {}'s hardware are unknown: {}.", name, roofline.no_roof_reason));
  }
  out.note(kRooflineNote);
}

void memory_section(Writer& out, const Comparison& comparison) {
  const MemoryChange& peak = comparison.memory.front();
  if (!peak.a && !peak.b) return out.absent("No peak was recorded; `eaves analyze` says how to record memory.");
  if (out.in_summary()) return out.fact("Memory", memory_sentence(comparison));
  Table table{{{"Memory", Holds::Text}, {"A"}, {"B"}, {"change"}}};
  for (const MemoryChange& row : first(comparison.memory, out.limit())) {
    const auto delta = row.delta();
    table.rows.push_back({{row.name},
                          bytes_cell(row.a),
                          bytes_cell(row.b),
                          delta ? Cell{signed_bytes(*delta), *delta} : unknown_cell()});
  }
  out.table(table);
  out.note("The peak is that of the device that computes, on the rank that uses the most.");
}

std::vector<KeyFigure> key_figures(const Comparison& comparison) {
  const MemoryChange& peak = comparison.memory.front();
  const auto bytes = [](std::optional<Bytes> size) { return size ? format_bytes(*size) : "unknown"; };
  const auto delta = peak.delta();
  std::vector<KeyFigure> figures{
      {"A's median step", format_time(comparison.a.spread.median), comparison.a.device},
      {"B's median step", format_time(comparison.b.spread.median), comparison.b.device},
      {"Change of the mean", signed_time(comparison.delta()),
       comparison.noise ? fmt::format("± {} of noise", format_time(*comparison.noise)) : "noise unknown"},
      {"Peak memory", delta ? signed_bytes(*delta) : "unknown",
       peak.a || peak.b ? fmt::format("{} to {}", bytes(peak.a), bytes(peak.b)) : "not recorded"}};
  figures.push_back(
      {"Verdict", std::string(to_string(comparison.verdict())), comparison.gate_tripped() ? "a gate failed" : ""});
  return figures;
}

}  // namespace
}  // namespace compared

std::span<const std::string_view> comparison_detail_names() { return compared::kShowParts; }

template <>
render::Document document_of(const analysis::Comparison& result) {
  using namespace compared;
  const auto of = [&](auto section) { return [&result, section](render::Writer& out) { section(out, result); }; };
  return {.kind = "comparison",
          .headline = headline_of(result),
          .subject = {"A is " + subject_of(result.a), "B is " + subject_of(result.b)},
          .alert = result.a.partial || result.b.partial
                       ? "Part of a recording is missing, so these figures describe only what is left."
                       : "",
          .caution = unprofiled_sentence(result),
          .warnings = messages_of(result.warnings),
          .figures = key_figures(result),
          .sections = {{"verdict", "Verdict", of(verdict_section), 1, 5'000},
                       {"budget", "What changed", of(budget_section), 1, 60'000},
                       {"lines", "", of(lines_section)},
                       {"phases", "", of(phases_section)},
                       {"noise", "Noise", of(noise_section), 200, 200'000},
                       {"operators", "By operator", of(operators_section), 400, 250'000},
                       {"shapes", "By shape", of(shapes_section), 600, 400'000},
                       {"rooflines", "Rooflines", of(rooflines_section), 400, 700'000},
                       {"memory", "Memory", of(memory_section), 30, 20'000},
                       more_section(compared::kShowParts)},
          .summary = {{"verdict"},
                      {"lines"},
                      {"operators", 5},
                      {"shapes", 3},
                      {"phases"},
                      {"noise"},
                      {"memory"},
                      {"rooflines"},
                      {"more"}}};
}

}  // namespace eaves::report
