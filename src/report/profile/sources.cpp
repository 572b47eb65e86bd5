// The lines of the user's code.
#include <fmt/core.h>

#include <algorithm>

#include "sections.h"

namespace eaves::report::profiled {
namespace {

TrackChart flame_graph(const RankProfile& rank, std::size_t limit) {
  TrackChart chart{.title = "Flame graph of the mean step", .tracks = {{"call stack"}}};
  for (const Line line : kLines)
    chart.kinds.push_back({std::string(words_for(line, rank.mean_step.on_gpu()).name), colour_of(line)});
  // A caller is at least as wide as what it calls and precedes it, so none is left without it.
  std::vector<const FlameBox*> boxes =
      heaviest(rank.sources.flame, limit, [](const FlameBox& box) { return box.duration; });
  std::ranges::sort(boxes);
  for (const FlameBox* box : boxes) {
    chart.duration = std::max(chart.duration, box->start + box->duration);
    chart.tracks.front().spans.push_back(
        {brief_name(box->name), box->start, box->duration, box->depth,
         box->line ? std::optional(static_cast<std::size_t>(*box->line)) : std::nullopt});
  }
  return chart;
}

void line_table(Writer& out, const RankProfile& rank) {
  const bool on_gpu = rank.mean_step.on_gpu();
  Table table{
      {{fmt::format("{}, {}", rank.sources.exact ? "Line" : "Function's first line", period_of(rank)), Holds::Name},
       {"function", Holds::Name, {}, Shown::IfRoom},
       {"share"},
       {"time", Holds::Number, "on the critical path, forward and backward, without your own lines that it calls"},
       {"backward", Holds::Number, {}, Shown::InDetail},
       {"with callees", Holds::Number, {}, Shown::InDetail},
       {fmt::format("{} time", processor_of(rank)), Holds::Number, on_gpu ? "on the critical path or not" : "",
        Shown::InDetail},
       {"at peak", Holds::Number, "what it allocated of the memory peak"},
       {"mostly", Holds::Name, {}, Shown::IfRoom}}};
  for (const SourceRow& row : first(rank.sources.rows, out.limit())) {
    if (out.in_summary() && 100 * row.step < rank.mean_step.duration()) break;
    table.rows.push_back({{row.source.place()},
                          {row.source.function},
                          share_cell(fraction_of(row.step, rank.mean_step.duration())),
                          time_cell(row.step),
                          time_cell(row.backward),
                          row.total > row.step ? time_cell(row.total) : Cell{},
                          time_cell(row.device),
                          row.peak > 0 ? bytes_cell(row.peak) : Cell{},
                          {brief_name(row.main_work)}});
  }
  out.table(table);
  out.left_out(table.rows.size(), rank.sources.rows.size(), "lines", kRestInCsv);
}

void synchronization_table(Writer& out, const RankProfile& rank) {
  Table table{{{fmt::format("The host waits for the {} in", processor_of(rank)), Holds::Name},
               {"source", Holds::Name},
               {"calls"},
               {std::string(period_of(rank))}}};
  for (const SyncRow& row : first(rank.sources.synchronizations, out.limit()))
    table.rows.push_back(
        {{row.name}, {row.source}, {fmt::format("{:.3g}", row.calls), row.calls}, time_cell(row.time)});
  out.table(table);
}

}  // namespace

void sources_section(Writer& out, const Profile& profile) {
  constexpr std::size_t kBoxesForEachRow = 8;
  const RankProfile& rank = profile.ranks.front();
  if (rank.sources.rows.empty()) {
    out.absent(
        rank.framework == Framework::PyTorch
            ? "The trace has no frames of your own code. `eaves profile` finds the exact lines, and a trace recorded "
              "with `with_stack=True` gives the functions."
            : "Source lines are found only for PyTorch jobs.");
  } else if (out.on_page()) {
    out.chart([&] { return draw(flame_graph(rank, kBoxesForEachRow * out.limit())); });
    out.note(
        "Each box is as wide as its time on the critical path, and lies below its caller. Backward work counts under "
        "the line that ran forward.");
  }
  line_table(out, rank);
  if (out.in_summary()) return;
  synchronization_table(out, rank);
  if (!rank.sources.rows.empty()) rank_note(out, profile, rank);
}

}  // namespace eaves::report::profiled
