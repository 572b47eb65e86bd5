#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "../causes.h"
#include "../roofline_chart.h"
#include "../selection.h"
#include "../wording.h"
#include "eaves/base/text.h"
#include "eaves/report/estimate_report.h"
#include "frameworks.h"
#include "wording.h"

namespace eaves::report {
namespace estimated {
namespace {

using namespace render;
using render::Cell, render::Column, render::Row, render::Table;

constexpr auto kShowParts = std::to_array<std::string_view>({"layouts", "tight", "too-large"});

Table layout_table(const Estimation& estimation) {
  return {{{"dp", Holds::Number, "data-parallel size"},
           {"tp", Holds::Number, "tensor-parallel size"},
           {"pp", Holds::Number, "pipeline-parallel size"},
           {"cp", Holds::Number, "context-parallel size"},
           {"ep", Holds::Number, "expert-parallel size, and after an x the devices that share an expert"},
           {"micro-batch"},
           {"schedule", Holds::Text, "and after an x the stages on each device"},
           {"ZeRO", Holds::Number, "and after a slash the ranks that share its state, if not all do"},
           {"recompute", Holds::Text},
           {"seq. par.", Holds::Text, "sequence parallelism"},
           {"step time"},
           {std::string(throughput_unit(estimation))},
           {"MFU", Holds::Number, "model FLOPs utilization: the model's matmul FLOPs over what the devices could do"},
           {"memory"},
           {"days"},
           {"why it does not fit", Holds::Prose}}};
}

Row layout_row(const Estimation& estimation, const Ranking& ranking, const Prediction& prediction) {
  const estimate::JobLayout& layout = prediction.layout;
  const auto count = [](int value) { return Cell{std::to_string(value), value}; };
  const auto times = [](const auto& first, int second) {
    return second > 1 ? fmt::format("{}x{}", first, second) : fmt::format("{}", first);
  };
  return {count(layout.dp),
          count(layout.tp),
          count(layout.pp),
          layout.cp > 1 ? count(layout.cp) : Cell{},
          estimation.experts > 0 ? Cell{times(layout.ep, layout.etp), layout.ep} : Cell{},
          count(layout.micro_batch),
          layout.pp > 1 ? Cell{times(to_string(layout.schedule), layout.interleave)} : Cell{},
          layout.zero > 0 && layout.shards() < layout.dp * layout.cp
              ? Cell{fmt::format("{}/{}", layout.zero, layout.shards()), layout.zero}
              : count(layout.zero),
          text_cell(to_string(layout.recompute)),
          layout.tp > 1 ? Cell{layout.sequence_parallel ? "on" : "off"} : Cell{},
          number_cell(prediction.time.total(), format_seconds),
          number_cell(throughput_of(estimation, prediction), short_count),
          number_cell(prediction.mfu, format_share),
          number_cell(prediction.memory.total(), format_size),
          number_cell(days_of(estimation, prediction), days_text),
          {prediction.fits ? "" : "It is " + why_too_large(ranking, prediction)}};
}

/// Near copies of the winner would fill the screen, so each grid of devices gives only its fastest layout.
std::vector<const Prediction*> fastest_of_each_grid(const Ranking& ranking) {
  std::set<std::string> grids;
  std::vector<const Prediction*> fastest;
  for (const Prediction& each : ranking.layouts) {
    if (each.fits && grids.insert(grid_of(each.layout)).second) fastest.push_back(&each);
  }
  return fastest;
}

/// Empty unless a layout that does not fit would be faster than the winner.
std::string nearest_miss_sentence(const Ranking& ranking) {
  const auto slower = std::ranges::find_if(ranking.too_large, [&](const Prediction& each) {
    return each.time.total() >= ranking.layouts.front().time.total();
  });
  if (slower == ranking.too_large.begin()) return {};
  const Prediction& missed = *std::ranges::min_element(ranking.too_large.begin(), slower, {},
                                                       [](const Prediction& each) { return each.memory.total(); });
  return fmt::format("The nearest miss, {}, would take {}, but is {}.", name_of(missed.layout),
                     format_seconds(missed.time.total()), why_too_large(ranking, missed));
}

void runners_up(Writer& out, const Estimation& estimation) {
  const Ranking& ranking = estimation.principal();
  if (ranking.candidates < 2) return;
  std::vector<const Prediction*> ranked = fastest_of_each_grid(ranking);
  const bool folded = ranked.size() > 1;
  if (ranked.size() == 1) ranked = heaviest(ranking.layouts, out.limit(), [](const Prediction&) { return 0; });
  Table table = layout_table(estimation);
  for (const Prediction* each : ranked) {
    // Data parallelism alone, which any trainer can run, is shown however far down it comes.
    if (table.rows.size() < out.limit() || each->layout.dp == ranking.cluster.devices())
      table.rows.push_back(layout_row(estimation, ranking, *each));
  }
  out.table(table);
  out.note(fmt::format("{}{} --show {} lists them.", folded ? "Each row is the fastest layout of its grid. " : "",
                       count_sentence(ranking), ranked.empty() ? "too-large" : "layouts"));
  out.note(nearest_miss_sentence(ranking));
}

void list_layouts(Writer& out, const Estimation& estimation, const std::vector<Prediction>& all) {
  Table table = layout_table(estimation);
  for (const Prediction& each : first(all, out.limit()))
    table.rows.push_back(layout_row(estimation, estimation.principal(), each));
  out.table(table);
  out.left_out(out.limit(), all.size(), "layouts", kRestInCsv);
}

void layouts_section(Writer& out, const Estimation& estimation) {
  if (out.in_summary()) return runners_up(out, estimation);
  const Ranking& ranking = estimation.principal();
  out.paragraph(count_sentence(ranking));
  list_layouts(out, estimation, ranking.layouts.front().fits ? ranking.layouts : smallest_first(ranking.layouts));
}

void too_large_section(Writer& out, const Estimation& estimation) {
  const Ranking& ranking = estimation.principal();
  if (!out.on_page() && !ranking.layouts.front().fits) return layouts_section(out, estimation);
  if (!out.on_page() && ranking.too_large.empty()) return out.absent("Every layout fits in memory.");
  if (!out.on_page()) out.paragraph("These layouts do not fit in memory.");
  list_layouts(out, estimation, ranking.too_large);
}

void tight_section(Writer& out, const Estimation& estimation) {
  const Ranking& ranking = estimation.principal();
  if (ranking.tight.empty()) return out.absent("No further layout fits.");
  out.paragraph("These layouts fit, but with less room than the estimate's error.");
  list_layouts(out, estimation, ranking.tight);
}

/// The palette has fewer colours than a step has parts, so compute is one, and so are the collectives inside layers.
std::vector<Cause> drawn_causes(const estimate::StepBudget& time) {
  estimate::StepBudget folded = time;
  folded.forward += std::exchange(folded.backward, 0);
  folded.tensor += folded.context + folded.expert;
  folded.host += folded.input;
  std::vector<Cause> causes = causes_of(folded);
  std::erase_if(causes, [](const Cause& cause) {
    return cause.label == "backward" || cause.label.starts_with("context") || cause.label.starts_with("expert") ||
           cause.label.ends_with("input");
  });
  causes.front().label = "forward and backward";
  std::ranges::find(causes, "tensor-parallel comm", &Cause::label)->label = "comm inside layers";
  return causes;
}

Contender contender(std::string label, const Prediction& prediction, std::vector<Cause> causes) {
  return {std::move(label), name_of(prediction.layout), std::move(causes), prediction.fits};
}

void sentences_section(Writer& out, const Estimation& estimation) {
  for (const std::string& sentence : winner_sentences(estimation)) out.fact("", sentence);
}

void winner_section(Writer& out, const Estimation& estimation) {
  constexpr std::size_t kMostBars = 8;
  const Prediction& winner = estimation.principal().winner();
  if (out.on_page()) sentences_section(out, estimation);
  cause_tables(out, causes_of(winner.time), causes_of(winner.memory));
  const auto ranked = winner.fits ? fastest_of_each_grid(estimation.principal()) : std::vector{&winner};
  std::vector<Contender> times;
  std::vector<Contender> sizes;
  for (const Prediction* each : first(ranked, kMostBars)) {
    times.push_back(contender(grid_of(each->layout), *each, drawn_causes(each->time)));
    sizes.push_back(contender(grid_of(each->layout), *each, causes_of(each->memory)));
  }
  out.chart(
      cause_chart(winner.fits ? "Step time of the fastest layout of each dp x tp x pp" : "Step time, if it fitted",
                  Unit::Time, times));
  out.chart(cause_chart("Memory on the fullest device", Unit::Bytes, sizes));
}

void settings_section(Writer& out, const Estimation& estimation) {
  const Prediction& winner = estimation.principal().winner();
  if (!winner.fits) return;
  for (const FrameworkSettings& settings : framework_settings(estimation)) {
    std::vector<std::string> notes = settings.notes;
    if (settings.layout != nullptr) {
      out.command(settings.name, settings.flags);
      notes.insert(notes.begin(), fmt::format("For release {}.", settings.version));
      if (estimation.trainer == plan::Trainer::PyTorch) {
        notes.push_back(fmt::format("The times above are plain PyTorch's; --framework {} gives its own.",
                                    settings.key == "torchtitan" ? "torchtitan" : "megatron"));
      }
    }
    out.note(joined(notes, " "));
  }
}

/// The lower roof is a plain line: as a roof of the plot, it would be joined to the upper one's slope.
void add_roof(Plot& plot, const Estimation& estimation, const Cluster& cluster, bool lower) {
  const std::string name = counted(cluster.nodes, "node");
  const double flat = plan::DeviceSpeed(cluster.device).matrix_flops_per_second(estimation.dtype, estimation.family) *
                      cluster.devices();
  const double slope = cluster.device.bytes_per_second.value_or(0) * cluster.devices();
  if (!lower) {
    plot.flat_roofs.push_back({fmt::format("{}: {}", name, format_si(flat, "FLOP/s")), flat});
    plot.sloped_roofs.push_back({fmt::format("{}: {}", name, format_si(slope, "B/s")), slope});
    return;
  }
  const auto [least, most] = std::ranges::minmax(plot.marks, {}, [](const Mark& mark) { return mark.at.x; });
  const double ridge = flat / slope;
  const double left = std::min(ridge, least.at.x) / 2;
  plot.series.push_back({.points = {{left, left * slope}, {ridge, flat}, {2 * std::max(ridge, most.at.x), flat}},
                         .colour = Colour::Grey,
                         .dashed = true});
  plot.legend.push_back({"the roof of " + name, Colour::Grey, Symbol::Dashes});
}

void trajectory(Writer& out, const Estimation& estimation, std::span<const ScalingPoint> points) {
  Plot plot = roofline_plot(std::nullopt, {});
  plot.title = "Estimated roofline trajectory over node counts";
  plot.x.title = "matmul FLOP/byte (bytes computed from shapes)";
  plot.legend.push_back({"the fastest layout that fits", Colour::Blue, Symbol::Star});
  Series line{.arrows = true};
  std::vector<const Cluster*> clusters;
  for (const ScalingPoint& point : points) {
    if (!point.fits()) continue;
    const Prediction& winner = *point.winner;
    clusters.push_back(&point.ranking->cluster);
    const Point at{estimation.matrix_flops / winner.traffic_bytes, estimation.matrix_flops / winner.time.total()};
    const std::string name = counted(clusters.back()->nodes, "node");
    Tip tip(name);
    tip.row("step time", format_seconds(winner.time.total())).row("achieved", format_si(at.y, "FLOP/s"));
    tip.row("MFU", format_share(winner.mfu)).note(name_of(winner.layout));
    plot.marks.push_back({at, Colour::Blue, Symbol::Star, 6, tip.str(), name});
    line.points.push_back(at);
  }
  if (clusters.empty()) return;
  add_roof(plot, estimation, *clusters.back(), false);
  if (clusters.size() > 1) add_roof(plot, estimation, *clusters.front(), true);
  plot.series.push_back(std::move(line));
  out.chart(plot);
}

void scaling_section(Writer& out, const Estimation& estimation) {
  if (estimation.rankings.size() < 2) return;
  const std::vector<ScalingPoint> points = scaling_of(estimation);
  Table table = layout_table(estimation);
  table.columns.insert(
      table.columns.begin(),
      {{"Nodes"}, {"scaling", Holds::Number, "throughput per device, relative to the fewest nodes that fit"}});
  std::vector<Contender> times;
  for (const ScalingPoint& point : points) {
    if (point.winner == nullptr) continue;
    const int nodes = point.ranking->cluster.nodes;
    Row& row = table.rows.emplace_back(layout_row(estimation, *point.ranking, *point.winner));
    row.insert(row.begin(), {render::count_cell(nodes), number_cell(point.efficiency, format_share)});
    times.push_back(contender(counted(nodes, "node"), *point.winner, drawn_causes(point.winner->time)));
  }
  out.paragraph(scaling_verdict(points));
  trajectory(out, estimation, points);
  out.chart(cause_chart("Where the step goes at each node count", Unit::Share, times));
  out.table(table);
  for (const Ranking& ranking : estimation.rankings) {
    if (!ranking.refusal.empty())
      out.note(fmt::format("{}: {}.", counted(ranking.cluster.nodes, "node"), ranking.refusal));
  }
}

void accuracy_section(Writer& out, const Estimation& estimation) {
  for (const std::string& caveat : caveats_of(estimation)) out.note(caveat);
}

std::vector<KeyFigure> key_figures(const Estimation& estimation) {
  const Ranking& ranking = estimation.principal();
  const Prediction& winner = ranking.winner();
  const KeyFigure memory{"Memory per device", format_size(winner.memory.total()),
                         ranking.memory_limit ? "of " + format_size(*ranking.memory_limit) : ""};
  if (!winner.fits) return {memory};
  const auto [low, high] = step_range(estimation, winner);
  std::vector<KeyFigure> figures{
      {"Step time", format_seconds(winner.time.total()),
       fmt::format("estimated: {} to {}", format_seconds(low), format_seconds(high))},
      {"Throughput", short_count(throughput_of(estimation, winner)), std::string(throughput_unit(estimation))},
      {"MFU", format_share(winner.mfu), "model FLOPs utilization"},
      memory};
  if (const auto days = days_of(estimation, winner)) {
    figures.push_back({"Days", days_text(*days), fmt::format("for {} tokens", short_count(*estimation.tokens))});
  }
  return figures;
}

}  // namespace
}  // namespace estimated

std::span<const std::string_view> estimate_detail_names() { return estimated::kShowParts; }

template <>
render::Document document_of(const estimate::Estimation& result) {
  using namespace estimated;
  const auto of = [&](auto section) { return [&result, section](render::Writer& out) { section(out, result); }; };
  return {.kind = "estimate",
          .headline = headline_of(result),
          .subject = {subject_of(result), "on " + describe(result.principal().cluster)},
          .warnings = result.warnings,
          .figures = key_figures(result),
          .sections = {{"scaling", "Scaling", of(scaling_section)},
                       {"sentences", "", of(sentences_section)},
                       {"winner", "Time and memory", of(winner_section)},
                       {"settings", "Settings", of(settings_section)},
                       {"layouts", "Layouts", of(layouts_section), 300},
                       {"tight", "Little room", of(tight_section), 100},
                       {"too-large", "Too large", of(too_large_section), 300},
                       {"accuracy", "Accuracy", of(accuracy_section)}},
          .summary = {{"sentences"},
                      {result.rankings.size() > 1 ? "scaling" : "layouts", 6},
                      {"winner"},
                      {"settings"},
                      {"accuracy"}}};
}

}  // namespace eaves::report
