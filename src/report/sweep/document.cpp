#include <fmt/core.h>

#include <algorithm>

#include "../roofline_chart.h"
#include "../selection.h"
#include "../wording.h"
#include "eaves/base/text.h"
#include "eaves/report/sweep_report.h"
#include "trajectory.h"

namespace eaves::report {
namespace swept {
namespace {

using sweep::PointStatus, sweep::StepFigures, sweep::Sweep, sweep::SweepPoint, sweep::Trajectory;
using namespace render;
using render::Cell, render::Column, render::Row, render::Table;

constexpr std::size_t kMostDrawn = 8;
constexpr std::size_t kMostInFull = 4;
constexpr const char* kRest = "the report and --json have them all";

std::string progress_of(const Sweep& sweep) {
  const auto ran = std::ranges::count(sweep.points, PointStatus::Ok, &SweepPoint::status);
  const std::string all = counted(std::ssize(sweep.points), "point");
  return ran == std::ssize(sweep.points) ? all : fmt::format("{} of {} ran", ran, all);
}

/// Where the step times and the bytes come from.
std::vector<std::string> method_notes(const Sweep& sweep) {
  const auto any = [&](auto condition) {
    return std::ranges::any_of(sweep.points,
                               [&](const SweepPoint& point) { return point.figures && condition(*point.figures); });
  };
  const bool profiled = any([](const StepFigures& figures) { return figures.under_profiler; });
  const bool clean = any([](const StepFigures& figures) { return !figures.under_profiler; });
  const bool counted_bytes = any([](const StepFigures& figures) { return figures.dram_bytes.has_value(); });
  const bool modelled = any([](const StepFigures& figures) { return !figures.dram_bytes && figures.modelled_bytes; });
  std::vector<std::string> notes;
  if (clean) notes.emplace_back("Step times are medians of steps run without the profiler.");
  if (profiled) notes.emplace_back("A time marked * was taken under the profiler, which slows a step.");
  if (counted_bytes) {
    notes.push_back(fmt::format(
        "A step's bytes are DRAM traffic from hardware counters; those of operators{} are computed from shapes.",
        modelled ? " and GPUs" : ""));
    if (any([](const StepFigures& figures) { return figures.dram_rough; })) {
      notes.emplace_back("Some steps were too short for the counters' samples, so their traffic is rough.");
    }
  } else if (modelled) {
    notes.emplace_back(
        "Bytes are computed from shapes, not read from hardware counters, so they show no cache effects.");
  }
  if (any([](const StepFigures& figures) { return figures.flops && !figures.flops_complete; })) {
    notes.emplace_back("The FLOPs of some matrix products are unknown, so the total is a lower bound.");
  }
  if (any([](const StepFigures& figures) { return figures.roofs && figures.roofs->maybe_low; })) {
    notes.emplace_back("The hardware's limits may be too low: they were measured on a busy machine.");
  }
  return notes;
}

Row point_row(const SweepPoint& point, std::size_t columns) {
  Row row;
  for (const sweep::AxisValue& setting : point.settings) row.push_back({setting.value, parse_number(setting.value)});
  if (const auto& figures = point.figures) {
    row.insert(row.end(), {{format_time(figures->step) + (figures->under_profiler ? "*" : ""), figures->step},
                           {figures->timed_steps < 2 ? ""
                                                     : fmt::format("{} to {}", format_time(figures->step_low),
                                                                   format_time(figures->step_high))},
                           si_cell(figures->flops_per_second(), "FLOP/s"),
                           figures->samples ? si_cell(figures->a_second(figures->samples), "") : Cell{},
                           figures->tokens ? si_cell(figures->a_second(figures->tokens), "") : Cell{},
                           figures->intensity() ? number_cell(figures->intensity(), format_intensity) : unknown_cell(),
                           figures->share_of_roof() ? share_cell(figures->share_of_roof()) : Cell{},
                           number_cell(figures->peak_bytes, format_size)});
    return row;
  }
  row.resize(columns);
  row.back().text = status_text(point.status) + (point.message.empty() ? "" : ": " + point.message);
  std::ranges::replace(row.back().text, '\n', ' ');
  return row;
}

void points_section(Writer& out, const Sweep& sweep) {
  constexpr std::size_t kMostFailures = 4;
  Table table;
  for (const record::Parameter& axis : sweep.axes) {
    const auto is_number = [](const std::string& value) { return parse_number(value).has_value(); };
    table.columns.push_back(
        {clip(axis.name, 30), std::ranges::all_of(axis.values, is_number) ? Holds::Number : Holds::Name});
  }
  table.columns.insert(table.columns.end(), {{"step time"},
                                             {"quartiles", Holds::Text, "half of the timed steps lie between these"},
                                             {"achieved"},
                                             {"samples/s"},
                                             {"tokens/s"},
                                             {"FLOP/byte", Holds::Number, "arithmetic intensity"},
                                             {"of roofline"},
                                             {"peak memory"},
                                             {"what went wrong", Holds::Prose}});
  // The first failures are shown however far down they come.
  std::size_t failures = 0;
  for (const SweepPoint& point : sweep.points) {
    const bool early_failure = !point.figures && point.status != PointStatus::NotRun && ++failures <= kMostFailures;
    if (table.rows.size() < out.limit() || early_failure) table.rows.push_back(point_row(point, table.columns.size()));
  }
  out.table(table);
  out.left_out(table.rows.size(), sweep.points.size(), "points", kRestInCsv);
  out.note(joined(method_notes(sweep), " "));
}

/// In words alone: every trajectory for the summary, and for a page those that it does not draw.
void verdicts_section(Writer& out, const Sweep& sweep) {
  const auto all =
      std::span(sweep.trajectories).subspan(out.on_page() ? std::min(kMostDrawn, sweep.trajectories.size()) : 0);
  for (const Trajectory& trajectory : all.first(std::min(out.limit(), all.size()))) {
    if (out.in_summary() && all.size() > kMostInFull) {
      out.paragraph(fmt::format("{}: {}", title_of(trajectory), trajectory.summary));
      continue;
    }
    // The headline has just given the first verdict's opening.
    const bool said = &trajectory == sweep.trajectories.data() && trajectory.verdict.starts_with(trajectory.summary);
    const std::string_view verdict =
        trim(std::string_view(trajectory.verdict).substr(said ? trajectory.summary.size() : 0));
    if (verdict.empty() && trajectory.blame.empty() && trajectory.fit_verdict.empty() &&
        scaling_sentences(trajectory).empty())
      continue;
    out.heading("Along " + title_of(trajectory));
    out.paragraph(verdict);
    out.paragraph(trajectory.blame);
    out.paragraph(scaling_sentences(trajectory));
    out.paragraph(trajectory.fit_verdict);
  }
  out.left_out(out.limit(), all.size(), "trajectories", kRestInCsv);
}

std::vector<KeyFigure> key_figures(const Sweep& sweep) {
  std::vector<KeyFigure> figures;
  const auto rate = [](const SweepPoint& point) {
    return point.figures ? point.figures->flops_per_second().value_or(0) : 0;
  };
  if (const auto best = std::ranges::max_element(sweep.points, {}, rate);
      best != sweep.points.end() && best->figures && rate(*best) > 0) {
    figures.push_back({"Highest throughput", format_si(rate(*best), "FLOP/s"), "at " + to_string(best->settings)});
    figures.push_back({"Its step time", format_time(best->figures->step),
                       best->figures->under_profiler ? "under the profiler" : "without the profiler"});
    if (const auto share = best->figures->share_of_roof(); share && best->figures->roofs) {
      figures.push_back({"Of its roofline", format_share(*share), "on " + best->figures->roofs->hardware});
    }
  }
  for (const Trajectory& trajectory : sweep.trajectories) {
    if (!trajectory.fit || !trajectory.fit->largest) continue;
    figures.push_back({fmt::format("Largest {}, estimated", clip(trajectory.axis, 30)),
                       format_count(*trajectory.fit->largest),
                       fmt::format("in {}{}{}", format_bytes(trajectory.fit->capacity.value_or(0)),
                                   trajectory.fixed.empty() ? "" : ", at ", to_string(trajectory.fixed))});
    break;
  }
  return figures;
}

std::string headline_of(const Sweep& sweep) {
  if (sweep.trajectories.empty()) return progress_of(sweep) + '.';
  const Trajectory& lead = sweep.trajectories.front();
  return lead.summary + (lead.fixed.empty() ? "" : fmt::format(" ({})", to_string(lead.fixed)));
}

}  // namespace
}  // namespace swept

std::string status_text(sweep::PointStatus status) { return spaced(to_string(status)); }

template <>
render::Document document_of(const sweep::Sweep& result) {
  using namespace swept;
  const auto of = [&](auto section) { return [&result, section](Writer& out) { section(out, result); }; };
  render::Document document{
      .kind = "sweep",
      .headline = headline_of(result),
      .subject = {fmt::format("{}: {}", result.subject, progress_of(result))},
      .alert = result.interrupted ? "The sweep was interrupted. The same command resumes it." : "",
      .figures = key_figures(result),
      .summary = {{"others", 10, swept::kRest}, {"points", 16, swept::kRest}}};
  for (const analysis::Warning& warning : result.warnings) {
    document.warnings.push_back(
        warning.message +
        (warning.count > 1 ? fmt::format(" (and at {})", counted(warning.count - 1, "other point")) : ""));
  }
  for (const sweep::Trajectory& trajectory : first(result.trajectories, kMostDrawn)) {
    document.sections.push_back({fmt::format("trajectory-{}", document.sections.size() + 1),
                                 "Along " + title_of(trajectory),
                                 [&](Writer& out) { trajectory_section(out, result, trajectory); }, 24, 160'000});
  }
  document.sections.push_back({"others", "Other trajectories", of(verdicts_section), 1000, 250'000});
  document.sections.push_back({"points", "Points", of(points_section), 1000, 250'000});
  return document;
}

}  // namespace eaves::report
