// The step budget, by line, phase, step, GPU and rank.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "eaves/analysis/recording_advice.h"
#include "sections.h"

namespace eaves::report::profiled {
namespace {

/// Bars whose parts are the budget's lines.
struct BudgetChart : StackedBars {
  BudgetChart(std::string name, const RankProfile& rank, std::string meaning_of_flag = {})
      : StackedBars{.title = std::move(name), .flag = std::move(meaning_of_flag)} {
    for (const Line line : kLines) parts.push_back({label_of(line, rank), colour_of(line)});
  }

  /// A `remark` flags the bar.
  void add(std::string_view label, std::string_view name, const LineTimes& lines, std::string_view remark = {}) {
    Bar bar{.label = std::string(label), .total = format_time(total(lines)), .flagged = !remark.empty()};
    Tip tip(fmt::format("{}: {}", name, bar.total));
    for (const Line line : kLines) {
      if (lines[line] > 0) {
        tip.row(parts[bar.parts.size()].label,
                fmt::format("{} ({})", format_time(lines[line]), format_share(fraction_of(lines[line], total(lines)))));
      }
      bar.parts.push_back(static_cast<double>(lines[line]));
    }
    bar.tip = tip.note(remark).str();
    bars.push_back(std::move(bar));
  }
};

Cell line_cell(Line line, const RankProfile& rank) { return {.text = label_of(line, rank), .swatch = colour_of(line)}; }

/// Names the first rank, for a title, if there are several.
std::string whose(const Profile& profile) {
  return profile.ranks.size() > 1 ? fmt::format(", on rank {}", profile.ranks.front().rank) : "";
}

Table budget_table(const Profile& profile, const Budget& budget) {
  const RankProfile& rank = profile.ranks.front();
  const bool several = profile.ranks.size() > 1;
  Table table{{{fmt::format("Budget, {}{}", period_of(rank), several ? ", mean of ranks" : ""), Holds::Text},
               {"time"},
               {"share"}}};
  for (const Phase phase : kPhases) table.columns.push_back({std::string(to_string(phase))});
  table.columns.push_back({"min to max", Holds::Number, "the least and the most that one step spent", Shown::IfRoom});
  const auto range = [&](const Spread& spread) {
    if (several || rank.mean_step.steps < 2) return Cell{};
    return Cell{fmt::format("{} to {}", format_time(spread.minimum), format_time(spread.maximum)),
                static_cast<double>(spread.maximum - spread.minimum)};
  };
  const LineTimes lines = budget.lines();
  for (const Line line : kLines) {
    if (lines[line] == 0) continue;
    const double share = fraction_of(lines[line], total(lines));
    Row& row = table.rows.emplace_back(
        Row{line_cell(line, rank), time_cell(lines[line]), {fmt::format("{:.1f}%", 100 * share), share, share}});
    for (const Phase phase : kPhases) row.push_back(time_cell(budget.phases[phase][line]));
    row.push_back(range(rank.mean_step.line_spreads[line]));
  }
  table.footer = {{"total"}, time_cell(total(lines)), {"100.0%"}};
  for (const Phase phase : kPhases) table.footer.push_back(time_cell(total(budget.phases[phase])));
  table.footer.push_back(range(rank.mean_step.spread));
  return table;
}

void by_device(Writer& out, const Profile& profile) {
  constexpr std::size_t kMostDevices = 16;
  const RankProfile& rank = profile.ranks.front();
  if (rank.gpus.size() < 2) return;
  BudgetChart chart(fmt::format("Each {}{}", processor_of(rank), whose(profile)), rank);
  for (const GpuSummary& gpu : first(rank.gpus, std::min(out.limit(), kMostDevices)))
    chart.add(device_label(rank, gpu.device), device_label(rank, gpu.device), gpu.budget.lines());
  out.chart(chart);
  out.left_out(chart.bars.size(), rank.gpus.size(), "devices", kRestInJson);
}

const Straggler* lateness_of(const RankProfile& rank, const Profile& profile) {
  const auto found = std::ranges::find(profile.stragglers, rank.rank, &Straggler::rank);
  return found == profile.stragglers.end() ? nullptr : &*found;
}

/// Stragglers, then the slowest and the fastest rank, then others at even intervals; in the order of their numbers.
std::vector<const RankProfile*> ranks_to_show(const Profile& profile, std::size_t limit) {
  std::map<int, Nanoseconds> waiting;
  for (const Straggler& straggler : profile.stragglers) waiting[straggler.rank] = straggler.waiting + 1;
  const auto extremes =
      std::ranges::minmax_element(profile.ranks, {}, [](const RankProfile& rank) { return rank.mean_step.duration(); });
  const std::size_t stride = (profile.ranks.size() - 1) / std::max<std::size_t>(1, limit) + 1;
  auto shown = heaviest(profile.ranks, limit, [&](const RankProfile& rank) {
    return std::tuple(waiting[rank.rank], &rank == &*extremes.min || &rank == &*extremes.max,
                      static_cast<std::size_t>(&rank - profile.ranks.data()) % stride == 0);
  });
  std::ranges::sort(shown);
  return shown;
}

/// By rank. With many ranks each is last now and then, so only those that cost nearly as much as the worst are named.
std::map<int, std::string> straggler_sentences(const Profile& profile, std::size_t most) {
  std::map<int, std::string> sentences;
  for (const Straggler& late : first(profile.stragglers, most)) {
    if (2 * late.waiting < profile.stragglers.front().waiting) break;
    sentences[late.rank] =
        fmt::format("Rank {} is last in {} of {} and makes the others wait {} per step: {}.", late.rank,
                    late.times_late, counted(late.collectives, "collective"), format_time(late.waiting),
                    describe(late.lateness, profile.ranks.front().mean_step.on_gpu()));
  }
  return sentences;
}

Row rank_row(const RankProfile& rank, const Straggler* late, bool any_memory) {
  const LineTimes lines = rank.mean_step.budget.lines();
  const DeviceMemory* memory = fullest_device(rank);
  Row row{{fmt::format("{}{}", rank.rank, rank.partial ? " (partial)" : "")},
          time_cell(total(lines)),
          time_cell(lines[Line::Compute]),
          time_cell(lines[Line::Communication]),
          time_cell(lines[Line::Input]),
          time_cell(total(lines) - lines[Line::Compute] - lines[Line::Communication] - lines[Line::Input]),
          any_memory ? bytes_cell(memory != nullptr ? memory->peak : std::nullopt) : Cell{}};
  if (late != nullptr) {
    row.insert(
        row.end(),
        {count_cell(late->times_late), time_cell(late->waiting), {describe(late->lateness, rank.mean_step.on_gpu())}});
  }
  return row;
}

}  // namespace

void budget_section(Writer& out, const Profile& profile) {
  const RankProfile& rank = profile.ranks.front();
  const Budget budget = job_budget(profile);
  if (!out.on_page()) return out.table(budget_table(profile, budget));
  out.note(
      "The budget divides a step's wall time: every instant counts on exactly one line and in exactly one phase. "
      "Exposed communication is the part that no computation overlaps.");
  BudgetChart chart(fmt::format("The {}{}, by phase", rank.step_source == StepSource::None ? "recording" : "mean step",
                                profile.ranks.size() > 1 ? " of the mean rank" : ""),
                    rank);
  chart.add("all", "All phases", budget.lines());
  for (const Phase phase : kPhases) {
    if (total(budget.phases[phase]) > 0) chart.add(to_string(phase), to_string(phase), budget.phases[phase]);
  }
  out.chart(chart);
  out.table(budget_table(profile, budget));
  steps_section(out, profile);
  by_device(out, profile);
  idle_section(out, profile);
}

void steps_section(Writer& out, const Profile& profile) {
  const RankProfile& rank = profile.ranks.front();
  if (rank.steps.empty())
    return out.absent(fmt::format("The trace marks no steps; {}.", how_to_record_steps(rank.framework)));
  BudgetChart chart("Each step" + whose(profile), rank, "left out of the mean");
  Table table{{{"Step" + whose(profile), Holds::Name},
               {"host time", Holds::Number, "the step's length on the CPU"},
               {"wall time", Holds::Number, "until its last work on the device ends; the next columns add up to it"}}};
  for (const Line line : kLines) table.columns.push_back({std::string(words_for(line, rank.mean_step.on_gpu()).brief)});
  table.columns.push_back({"status", Holds::Text});
  for (const Step& step : first(rank.steps, out.limit())) {
    const std::string_view why = step.status == StepStatus::Stub ? "Left out: the recording ended as it began."
                                                                 : "Left out: many of its kernels are missing.";
    const LineTimes lines = step.budget.lines();
    chart.add(fmt::format("#{}", step.number), step.name, lines, step.is_timed() ? "" : why);
    Row& row = table.rows.emplace_back(Row{{step.name}, time_cell(step.duration), time_cell(total(lines))});
    for (const Line line : kLines) row.push_back(time_cell(lines[line]));
    row.push_back(text_cell(step.status == StepStatus::Complete ? "" : to_string(step.status)));
  }
  if (rank.steps.size() > 1) out.chart(chart);
  if (!out.on_page()) out.table(table);  // The chart's tooltips hold the same.
  out.left_out(out.limit(), rank.steps.size(), "steps", "These are the first; --step picks others.");
}

void idle_section(Writer& out, const Profile& profile) {
  constexpr std::size_t kMostOnPage = 40;
  const RankProfile& rank = profile.ranks.front();
  const MeanStep& mean = rank.mean_step;
  if (mean.idle_causes.empty()) return out.paragraph(out.on_page() ? "" : "No idle time is attributed to an operator.");
  Table table{
      {{"The host was in", Holds::Name}, {"budget line", Holds::Text}, {std::string(period_of(rank))}, {"share"}}};
  for (const IdleCause& cause :
       first(mean.idle_causes, out.on_page() ? std::min(out.limit(), kMostOnPage) : out.limit())) {
    table.rows.push_back({{brief_name(cause.name)},
                          line_cell(cause.line, rank),
                          time_cell(cause.time),
                          share_cell(fraction_of(cause.time, mean.duration()))});
  }
  out.heading((mean.on_gpu() ? fmt::format("What kept the {} idle", processor_of(rank)) : "Time not spent computing") +
              whose(profile));
  out.table(table);
  out.left_out(table.rows.size(), mean.idle_causes.size(), "causes", "`--show idle` lists more.");
}

void ranks_section(Writer& out, const Profile& profile) {
  constexpr std::size_t kMostStragglers = 3;
  if (out.on_page() && profile.ranks.size() < 2) return;
  std::map<int, std::string> remarks = straggler_sentences(profile, out.in_summary() ? 1 : kMostStragglers);
  for (const auto& [rank, sentence] : remarks) out.fact(out.in_summary() ? "Ranks" : "", sentence);
  if (out.in_summary()) return;

  std::vector<const RankProfile*> shown = ranks_to_show(profile, out.limit());
  BudgetChart chart("The mean step of each rank", profile.ranks.front(), "the others wait for it");
  for (const RankProfile* rank : shown) {
    chart.add(std::to_string(rank->rank), fmt::format("Rank {}", rank->rank), rank->mean_step.budget.lines(),
              remarks[rank->rank]);
  }
  out.chart(chart);
  // A long table is folded, so the late ranks lead it.
  std::ranges::stable_sort(shown, std::greater(), [&](const RankProfile* rank) {
    const Straggler* late = lateness_of(*rank, profile);
    return late != nullptr ? late->waiting : -1;
  });
  Table table{{{"Rank", Holds::Text},
               {std::string(period_of(profile.ranks.front()))},
               {"compute"},
               {"exposed comm"},
               {"input"},
               {"other"},
               {"peak memory"},
               {"times last", Holds::Number, "the collectives that it was the last to join"},
               {"wait caused", Holds::Number, "per step, for the mean rank"},
               {"why it is late", Holds::Prose}}};
  const bool any_memory = !fullest_rank(profile).memory.empty();
  for (const RankProfile* rank : shown) table.rows.push_back(rank_row(*rank, lateness_of(*rank, profile), any_memory));
  out.table(table);
  out.left_out(shown.size(), profile.ranks.size(), "ranks",
               "These are the late ones, the slowest, the fastest and an even sample; --csv writes them all.");
  if (!profile.missing_ranks.empty()) {
    out.note(counted(std::ssize(profile.missing_ranks), "more rank has", "more ranks have") +
             " no trace here, so waiting times are lower bounds.");
  }
}

}  // namespace eaves::report::profiled
