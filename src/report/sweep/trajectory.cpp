#include "trajectory.h"

#include <fmt/core.h>

#include <algorithm>

#include "../roofline_chart.h"
#include "../wording.h"
#include "eaves/base/text.h"

namespace eaves::report::swept {
namespace {

using namespace render;
using render::Cell, render::Column, render::Row, render::Table;
using sweep::OperatorWork;
using sweep::StepFigures;
using sweep::Sweep;
using sweep::SweepPoint;
using sweep::Trajectory;

/// A point of the trajectory that is being drawn.
struct Station {
  std::string value;
  std::string name;
  double speedup = 1;
  const StepFigures* figures = nullptr;
};

/// At most `limit`, evenly spread, with the first and the last.
std::vector<Station> stations_of(const Sweep& sweep, const Trajectory& trajectory, std::size_t limit) {
  const std::size_t count = std::min(limit, trajectory.points.size());
  std::vector<Station> stations;
  for (std::size_t taken = 0; taken < count; ++taken) {
    const std::size_t index = count == 1 ? 0 : taken * (trajectory.points.size() - 1) / (count - 1);
    const SweepPoint& point = sweep.points[trajectory.points[index]];
    const std::string value = value_on(point.settings, trajectory.axis).value_or("");
    if (point.figures)
      stations.push_back({value, trajectory.axis + '=' + value, trajectory.speedups[index], &*point.figures});
  }
  return stations;
}

const OperatorWork* find_operator(const Station& at, const std::string& name) {
  const auto found = std::ranges::find(at.figures->operators, name, &OperatorWork::name);
  return found == at.figures->operators.end() ? nullptr : &*found;
}

/// Those of the point's hardware, repeated for `nodes` nodes.
void add_roofs(Plot& plot, const StepFigures& at, int nodes, bool minor) {
  if (!at.roofs) return;
  const std::string hardware = nodes > 1 ? counted(nodes, "node") : at.roofs->hardware;
  const double flat = at.roofs->flops_per_second * nodes / at.nodes;
  const double slope = at.roofs->bytes_per_second * nodes / at.nodes;
  plot.flat_roofs.push_back({fmt::format("{}: {}", hardware, format_si(flat, "FLOP/s")), flat, minor, "", slope});
  plot.sloped_roofs.push_back({fmt::format("{}: {}", hardware, format_si(slope, "B/s")), slope, minor, "", flat});
}

void add_operator(Plot& plot, std::span<const Station> stations, const std::string& name, Colour colour) {
  Series line{.colour = colour, .arrows = true};
  for (const Station& at : stations) {
    const OperatorWork* work = find_operator(at, name);
    // One that only moves data would squeeze the rest into a corner.
    constexpr double kLeastIntensity = 0.01;
    if (work == nullptr || !(work->intensity() > kLeastIntensity)) continue;
    const Point place{work->intensity().value_or(0), work->flops_per_second()};
    Tip tip(name);
    tip.row("at", at.name).row("per profiled step", format_time(work->time));
    tip.row("achieved", format_si(place.y, "FLOP/s")).row("FLOP/byte", format_intensity(place.x));
    plot.marks.push_back({place, colour, line.points.empty() ? Symbol::Ring : Symbol::Circle, 4, tip.str()});
    line.points.push_back(place);
  }
  if (line.points.empty()) return;
  plot.series.push_back(std::move(line));
  plot.legend.push_back({short_name(name), colour, Symbol::Circle});
}

void trajectory_chart(Writer& out, const Sweep& sweep, const Trajectory& trajectory,
                      std::span<const Station> stations) {
  Plot plot = roofline_plot(std::nullopt, {});
  plot.title = "Roofline trajectory along " + title_of(trajectory);
  if (stations.front().figures->dram_bytes)
    plot.x.title = "FLOP/byte (step: DRAM counters; operators: bytes from shapes)";
  const auto height = [](const Station& at) { return at.figures->roofs ? at.figures->roofs->flops_per_second : 0; };
  const auto [lowest, highest] = std::ranges::minmax_element(stations, {}, height);
  add_roofs(plot, *highest->figures, highest->figures->nodes, false);
  if (height(*lowest) < height(*highest)) add_roofs(plot, *lowest->figures, lowest->figures->nodes, true);

  plot.legend.push_back({"the whole step", Colour::Ink, Symbol::Star});
  const std::vector<std::string> names = main_operators(trajectory, sweep.points);
  for (std::size_t index = 0; index < names.size(); ++index)
    add_operator(plot, stations, names[index], nth_colour(index));
  if (!names.empty()) plot.legend.push_back({"an operator's first point", Colour::Grey, Symbol::Ring});

  Series line{.colour = Colour::Ink, .arrows = true};
  for (const Station& at : stations) {
    const StepFigures& figures = *at.figures;
    if (!(figures.intensity() > 0)) continue;
    const Point place{figures.intensity().value_or(0), figures.flops_per_second().value_or(0)};
    const auto share = figures.share_of_roof();
    Tip tip(at.name);
    tip.row("step time", format_time(figures.step)).row("achieved", format_si(place.y, "FLOP/s"));
    tip.row("FLOP/byte", format_intensity(place.x)).row("of roofline", share ? format_share(*share) : "");
    plot.marks.push_back({place, Colour::Ink, Symbol::Star, 6, tip.str(), at.name});
    line.points.push_back(place);
  }
  if (line.points.empty()) return out.absent("No operator has a known cost; `eaves analyze` on this point says why.");
  Series ahead{.points = {line.points.back()}, .colour = Colour::Grey, .dashed = true};
  for (const sweep::Forecast& forecast : trajectory.forecast) {
    ahead.points.push_back(
        {line.points.back().x, line.points.back().y * forecast.speedup / trajectory.speedups.back()});
    const std::string name = fmt::format("nodes={}, estimated", forecast.nodes);
    plot.marks.push_back({ahead.points.back(), Colour::Grey, Symbol::Diamond, 5,
                          Tip(name).row("step time", format_time(forecast.step)).str(),
                          &forecast == &trajectory.forecast.back() ? name : ""});
  }
  if (!trajectory.forecast.empty()) {
    plot.series.push_back(std::move(ahead));
    plot.legend.insert(plot.legend.begin() + 1, {"estimated", Colour::Grey, Symbol::Diamond});
    add_roofs(plot, *stations.back().figures, trajectory.forecast.back().nodes, true);
  }
  plot.series.push_back(std::move(line));
  out.chart(plot);
  if (plot.flat_roofs.empty()) out.note("The hardware's limits are unknown; --machine or --gpu gives them.");
}

Plot scaling_chart(const Trajectory& trajectory, std::span<const Station> stations) {
  Plot plot{.title = "Scaling along " + title_of(trajectory),
            .x = {.title = trajectory.axis, .unit = Unit::Whole},
            .y = {.title = "relative throughput"},
            .height = 200,
            .legend = {{"measured", Colour::Blue, Symbol::Line}, {"ideal", Colour::Grey, Symbol::Dashes}},
            .series = {{.colour = Colour::Grey, .dashed = true}, {.colour = Colour::Blue}}};
  const double least = parse_number(stations.front().value).value_or(1);
  plot.x.from = least;
  for (const Station& at : stations) {
    const double count = parse_number(at.value).value_or(1);
    plot.series[0].points.push_back({count, count / least});
    plot.series[1].points.push_back({count, at.speedup});
    plot.marks.push_back({.at = {count, at.speedup},
                          .tip = Tip(at.name).row("throughput", fmt::format("{:.2f} times", at.speedup)).str(),
                          .label = at.value == trajectory.stops_at ? "scaling stops" : ""});
  }
  if (trajectory.forecast.empty()) return plot;
  Series ahead{.points = {plot.series[1].points.back()}, .colour = Colour::Orange, .dashed = true};
  for (const sweep::Forecast& forecast : trajectory.forecast) {
    const auto count = static_cast<double>(forecast.nodes);
    plot.series[0].points.push_back({count, count / least});
    ahead.points.push_back({count, forecast.speedup});
    plot.marks.push_back({ahead.points.back(), Colour::Orange, Symbol::Diamond, 4,
                          Tip(fmt::format("nodes={}", forecast.nodes))
                              .row("estimated", fmt::format("{:.2f} times", forecast.speedup))
                              .str()});
  }
  plot.series.push_back(std::move(ahead));
  plot.legend.push_back({"estimated by the planner", Colour::Orange, Symbol::Dashes});
  return plot;
}

Plot memory_chart(const Trajectory& trajectory, const sweep::LargestFit& fit, std::span<const Station> stations) {
  Plot plot{.title = "Peak memory along " + title_of(trajectory),
            .x = {.title = trajectory.axis, .unit = Unit::Whole},
            .y = {.title = "peak memory", .unit = Unit::Bytes},
            .height = 200,
            .legend = {{"measured", Colour::Blue, Symbol::Circle}, {"estimated", Colour::Grey, Symbol::Dashes}}};
  for (const Station& at : stations) {
    const Bytes peak = at.figures->peak_bytes.value_or(0);
    plot.marks.push_back({.at = {parse_number(at.value).value_or(0), static_cast<double>(peak)},
                          .tip = Tip(at.name).row("peak memory", format_bytes(peak)).str()});
  }
  const auto on_line = [&](double value) { return Point{value, fit.fixed_bytes + fit.bytes_per_unit * value}; };
  const double from = plot.marks.front().at.x;
  double to = plot.marks.back().at.x;
  // A limit that is far off would squeeze what was measured into a corner.
  if (const auto largest = static_cast<double>(fit.largest.value_or(0)); largest > 0 && largest <= 16 * to) {
    const std::string label = fmt::format("largest that fits, estimated: {}", format_count(fit.largest.value_or(0)));
    plot.marks.push_back({on_line(largest), Colour::Orange, Symbol::Diamond, 5, Tip(label).str(), label});
    plot.flat_roofs.push_back({format_bytes(fit.capacity.value_or(0)), static_cast<double>(fit.capacity.value_or(0))});
    to = std::max(to, largest);
  }
  plot.series.push_back({.points = {on_line(from), on_line(to)}, .colour = Colour::Grey, .dashed = true});
  return plot;
}

Table operator_table(const Sweep& sweep, const Trajectory& trajectory, std::span<const Station> stations) {
  Table table{{{"Operator, per profiled step", Holds::Name}}};
  for (const Station& at : stations) table.columns.push_back({clip(at.name, 30)});
  for (const std::string& name : main_operators(trajectory, sweep.points)) {
    const Colour colour = nth_colour(table.rows.size());
    Row& row = table.rows.emplace_back(Row{{.text = name, .swatch = colour}});
    for (const Station& at : stations) {
      const OperatorWork* work = find_operator(at, name);
      row.push_back(work == nullptr ? Cell{} : time_cell(work->time));
    }
  }
  return table;
}

}  // namespace

std::string title_of(const Trajectory& trajectory) {
  return trajectory.fixed.empty() ? trajectory.axis
                                  : fmt::format("{}, at {}", trajectory.axis, to_string(trajectory.fixed));
}

std::string scaling_sentences(const Trajectory& trajectory) {
  std::vector<sweep::TimeUse> losses = trajectory.losses;
  std::ranges::stable_sort(losses, std::greater(), &sweep::TimeUse::time);
  std::erase_if(losses, [most = losses.empty() ? 0 : losses.front().time](const sweep::TimeUse& loss) {
    return loss.time <= 0 || loss.time < most / 50;
  });
  std::vector<std::string> sentences;
  if (trajectory.scaling) sentences.push_back(fmt::format("This is {} scaling.", to_string(*trajectory.scaling)));
  if (!losses.empty()) {
    sentences.push_back(fmt::format(
        "By replay, the last point's profiled step loses {}.", joined(losses, ", ", [](const sweep::TimeUse& loss) {
          return fmt::format("{} to {}", format_time(loss.time),
                             loss.name == "kernels" ? "smaller or slower kernels" : loss.name);
        })));
  }
  if (!trajectory.forecast.empty()) {
    sentences.push_back(fmt::format("Relative to the first point, the planner estimates a throughput of {}.",
                                    joined(trajectory.forecast, ", ", [](const sweep::Forecast& each) {
                                      return fmt::format("{:.2f} on {} nodes", each.speedup, each.nodes);
                                    })));
  }
  return joined(sentences, " ");
}

void trajectory_section(Writer& out, const Sweep& sweep, const Trajectory& trajectory) {
  out.paragraph(trajectory.verdict);
  out.paragraph(trajectory.blame);
  out.paragraph(scaling_sentences(trajectory));
  const std::vector<Station> stations = stations_of(sweep, trajectory, out.limit());
  if (!stations.empty()) {
    trajectory_chart(out, sweep, trajectory, stations);
    out.left_out(stations.size(), trajectory.points.size(), "points", kRestInCsv);
    out.table(operator_table(sweep, trajectory, stations));
  }
  if (sweep::is_concurrency(trajectory.axis) && stations.size() > 1) out.chart(scaling_chart(trajectory, stations));
  out.fact("", trajectory.fit_verdict);
  if (trajectory.fit && !stations.empty()) out.chart(memory_chart(trajectory, *trajectory.fit, stations));
}

}  // namespace eaves::report::swept
