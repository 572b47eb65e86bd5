// Operators, shapes, modules, kernels and collectives.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "eaves/analysis/recording_advice.h"
#include "eaves/base/text.h"
#include "sections.h"

namespace eaves::report::profiled {
namespace {

/// Turns a rank's sums over its recording into cells for one step.
class PerStep {
 public:
  explicit PerStep(const RankProfile& rank)
      : steps_(std::max<std::int64_t>(
            1, std::ssize(rank.steps) - std::ranges::count(rank.steps, StepStatus::Stub, &Step::status))) {}

  [[nodiscard]] Nanoseconds of(Nanoseconds sum) const { return sum / steps_; }
  [[nodiscard]] Cell time(Nanoseconds sum) const { return time_cell(of(sum)); }
  [[nodiscard]] Cell calls(std::int64_t sum) const {
    const double mean = fraction_of(sum, steps_);
    return {sum % steps_ == 0 || mean >= 100 ? format_count(std::llround(mean)) : fmt::format("{:.3g}", mean), mean};
  }
  [[nodiscard]] Cell flops(std::optional<std::int64_t> sum) const {
    return sum ? si_cell(fraction_of(*sum, steps_), "FLOP") : unknown_cell();
  }
  [[nodiscard]] std::string note() const {
    return steps_ > 1
               ? fmt::format(
                     "Figures are the recording's totals divided by its {} steps; --json and --csv hold the totals.",
                     steps_)
               : "";
  }

 private:
  std::int64_t steps_;
};

Column title_column(std::string_view what, const Profile& profile) {
  const RankProfile& rank = profile.ranks.front();
  return {fmt::format("{}, {}", what, period_of(rank)), Holds::Name};
}

void close_table(Writer& out, const Table& table, std::size_t count, std::string_view plural, const Profile& profile) {
  out.table(table);
  out.left_out(table.rows.size(), count, plural, kRestInCsv);
  if (!out.in_summary()) out.note(PerStep(profile.ranks.front()).note());
  rank_note(out, profile, profile.ranks.front());
}

/// If so few operators add up to more than the step, they run concurrently.
constexpr std::size_t kLeadingOperators = 6;

/// The operators that take a part of the mean step, largest first.
std::vector<const OperatorRow*> in_mean_step(const RankProfile& rank) {
  const bool on_gpu = rank.mean_step.on_gpu();
  std::vector<const OperatorRow*> ranked;
  for (const OperatorRow& row : rank.operators) {
    // The ranges around a graph's run are mostly waits for its operators on other threads.
    if (!on_gpu && rank.capabilities.runs_graphs && row.kind != "operator") continue;
    if (row.step_self.on(on_gpu) > 0) ranked.push_back(&row);
  }
  std::ranges::stable_sort(ranked, std::greater(), [&](const OperatorRow* row) { return row->step_self.on(on_gpu); });
  return ranked;
}

Cell matrix_rate_cell(const OperatorRow& row, bool on_gpu) {
  // An annotation's work is that of the operators in it, such as a whole closure in an optimizer's step.
  if (row.kind == "annotation" || !row.work.matrix_flops) return {};
  return si_cell(fraction_of(*row.work.matrix_flops, row.total.on(on_gpu)) * kSecond, "FLOP/s");
}

/// Self times and shares are those of the mean step, and so are the same in every view.
void operator_table(Writer& out, const Profile& profile, const std::vector<OperatorRow>& all, std::string_view plural) {
  const RankProfile& rank = profile.ranks.front();
  const bool on_gpu = rank.mean_step.on_gpu();
  const PerStep per_step(rank);
  const auto sum = [&](std::span<const OperatorRow* const> rows) {
    Nanoseconds time = 0;
    for (const OperatorRow* row : rows) time += row->step_self.on(on_gpu);
    return time;
  };
  const auto in_step = in_mean_step(rank);
  const auto ranked = out.in_summary()
                          ? in_step
                          : heaviest(all, all.size(), [&](const OperatorRow& row) { return row.step_self.on(on_gpu); });
  const auto shown = first(ranked, out.limit());
  const bool of_sum = sum(first(in_step, kLeadingOperators)) > rank.mean_step.duration();
  const Nanoseconds whole = of_sum ? sum(in_step) : rank.mean_step.duration();
  const bool any_work = std::ranges::any_of(all, [](const OperatorRow& row) { return row.work.bytes > 0; });
  const bool differs = std::ranges::any_of(shown, [&](const OperatorRow* row) {
    return 200 * std::abs(per_step.of(row->self.on(on_gpu)) - row->step_self.on(on_gpu)) > whole;
  });
  const bool by_shape = &all == &rank.shapes;

  const std::string_view processor = processor_of(rank);
  Table table{
      {title_column("Operator", profile),
       {"shapes", Holds::Name},
       {"calls", Holds::Number, {}, Shown::InDetail},
       {"share", Holds::Number, of_sum ? "of all operators' self time, since they run concurrently" : "of the step",
        out.in_summary() ? Shown::Always : Shown::IfRoom},
       {fmt::format("self {}", processor), Holds::Number,
        "without the operators that it calls, which total time includes"},
       {fmt::format("total {}", processor), Holds::Number, {}, Shown::InDetail},
       {"self CPU", Holds::Number, on_gpu ? "" : "without the operators that it calls, which total time includes"},
       {"total CPU", Holds::Number, {}, Shown::InDetail},
       {"self, overall", Holds::Number,
        "with other devices, data loading, and work outside complete steps, which total time includes too",
        Shown::InDetail},
       {"backward", Holds::Number, "the time of the backward nodes that these calls created", Shown::InDetail},
       {"FLOPs", Holds::Number, "with the operators that it calls", by_shape ? Shown::InDetailIfRoom : Shown::InDetail},
       {"matmul rate", Holds::Number, {}, out.in_summary() ? Shown::Always : Shown::IfRoom},
       {"source", Holds::Name, rank.sources.rows.empty() ? "" : "the line whose calls take most of its time",
        Shown::IfRoom},
       {"made from", Holds::Name, {}, Shown::InDetailIfRoom}}};
  for (const OperatorRow* row : shown) {
    const CpuGpu self = row->step_self;
    table.rows.push_back(
        {{row->name},
         {row->shapes},
         per_step.calls(row->calls),
         share_cell(fraction_of(self.on(on_gpu), whole)),
         time_cell(self.gpu),
         per_step.time(row->total.gpu),
         time_cell(self.cpu),
         per_step.time(row->total.cpu),
         differs ? per_step.time(row->self.on(on_gpu)) : Cell{},
         per_step.time(row->backward.on(on_gpu)),
         any_work ? per_step.flops(row->work.flops) : Cell{},
         by_shape ? Cell{} : matrix_rate_cell(*row, on_gpu),
         {row->source},
         {joined(row->fused, " ", [](std::string_view name) { return name.substr(name.rfind(':') + 1); })}});
  }
  close_table(out, table, all.size(), plural, profile);
  if (out.in_summary() && of_sum)
    out.note(fmt::format("Operators run concurrently, so these are shares of their sum, {}.", format_time(whole)));
}

std::string collectives_sentence(const Profile& profile) {
  Nanoseconds duration = 0;
  Nanoseconds split = 0;
  Nanoseconds waiting = 0;
  for (const Collective& collective : profile.collectives) {
    duration += collective.duration;
    split += collective.waiting ? collective.duration : 0;
    waiting += collective.waiting.value_or(0);
  }
  const std::string text =
      fmt::format("The {} has {}, of {} in all", is_sampled(profile.ranks.front()) ? "sample" : "recording",
                  counted(std::ssize(profile.collectives), "collective"), format_time(duration));
  if (split > 0) {
    return fmt::format("{}: {} waiting for other ranks, {} transfer.", text, format_share(fraction_of(waiting, split)),
                       format_share(fraction_of(split - waiting, split)));
  }
  // One JAX process drives all the devices of its host.
  const bool more_traces = profile.ranks.size() == 1 && !profile.ranks.front().capabilities.covers_all_local_devices;
  return text + (more_traces ? "; give every rank's trace to tell waiting from transfer." : ".");
}

Cell bus_bandwidth_cell(const Collective& collective) {
  Cell cell = si_cell(collective.bus_bytes_per_second, "B/s");
  if (collective.bus_bytes_per_second > 0 && (!collective.transfer || collective.ranks_seen < collective.group_size))
    cell.text.insert(0, "≥ ");
  return cell;
}

void pipeline_table(Writer& out, const Profile& profile) {
  Table table{{{"Pipeline, a step", Holds::Text},
               {"stage"},
               {"micro-batches"},
               {"forward"},
               {"backward"},
               {"bubble", Holds::Number, "the time in which the rank only waits for another stage"}}};
  std::size_t count = 0;
  for (const RankProfile& rank : profile.ranks) {
    for (const PipelineStage& stage : rank.stages) {
      if (++count > out.limit()) continue;
      table.rows.push_back({{fmt::format("rank {}", rank.rank)},
                            stage.stage ? count_cell(stage.stage) : Cell{},
                            count_cell(stage.micro_batches),
                            time_cell(stage.forward),
                            time_cell(stage.backward),
                            &stage == rank.stages.data() ? time_cell(pipeline_bubble(rank)) : Cell{}});
    }
  }
  if (!table.rows.empty()) out.table(table);
  out.left_out(out.limit(), count, "stages", kRestInCsv);
}

}  // namespace

void operators_section(Writer& out, const Profile& profile) {
  const RankProfile& rank = profile.ranks.front();
  if (rank.operators.empty()) {
    out.absent("No operators were recorded; record with `ProfilerActivity.CPU`.");
  } else {
    operator_table(out, profile, rank.operators, "operators");
  }
  for (const GpuSummary& gpu : first(rank.gpus, out.in_summary() ? 0 : out.limit())) {
    if (gpu.unlaunched_time == 0) continue;
    out.note(fmt::format("In the whole recording, {} on {} has no launch in the trace, and so no operator.",
                         format_time(gpu.unlaunched_time), device_label(rank, gpu.device)));
  }
}

void shapes_section(Writer& out, const Profile& profile) {
  const RankProfile& rank = profile.ranks.front();
  if (rank.shapes.empty())
    return out.absent(fmt::format("No shapes were recorded; {}.", how_to_record_shapes(rank.framework)));
  operator_table(out, profile, rank.shapes, "shapes");
}

void modules_section(Writer& out, const Profile& profile) {
  const RankProfile& rank = profile.ranks.front();
  if (rank.modules.empty())
    return out.absent(fmt::format("No modules were recorded; {}.", how_to_record_modules(rank.framework)));
  const bool on_gpu = rank.mean_step.on_gpu();
  const auto both_passes = [&](const ModuleRow& row) { return row.total.on(on_gpu) + row.backward.on(on_gpu); };
  Nanoseconds whole = 0;
  for (const ModuleRow& row : rank.modules) whole += row.depth == 0 ? both_passes(row) : 0;
  // A parent weighs at least as much as its children and precedes them, so the heaviest rows form a tree.
  auto shown = heaviest(rank.modules, out.limit(), both_passes);
  std::ranges::sort(shown);
  Table table{{title_column("Module", profile),
               {"calls"},
               {"share", Holds::Number, "of all modules' time, forward and backward", Shown::IfRoom},
               {"forward GPU"},
               {"backward GPU"},
               {"forward CPU"},
               {"backward CPU"},
               {"without submodules", Holds::Number,
                fmt::format("its own {} time, forward plus backward; the other columns include its submodules",
                            processor_of(rank))}}};
  const PerStep per_step(rank);
  for (const ModuleRow* row : shown) {
    table.rows.push_back({{.text = row->name, .indent = row->depth},
                          per_step.calls(row->calls),
                          share_cell(fraction_of(both_passes(*row), whole)),
                          per_step.time(row->total.gpu),
                          per_step.time(row->backward.gpu),
                          per_step.time(row->total.cpu),
                          per_step.time(row->backward.cpu),
                          per_step.time(row->self.on(on_gpu) + row->self_backward.on(on_gpu))});
  }
  close_table(out, table, rank.modules.size(), "modules", profile);
}

void kernels_section(Writer& out, const Profile& profile) {
  const RankProfile& rank = profile.ranks.front();
  if (rank.kernels.empty()) return out.paragraph(out.on_page() ? "" : "No GPU events were recorded.");
  Nanoseconds whole = 0;
  for (const KernelRow& row : rank.kernels) whole += row.time;
  Table table{{title_column("Kernel", profile),
               {"launched by", Holds::Name},
               {"calls"},
               {"share", Holds::Number, {}, Shown::IfRoom},
               {"time"},
               {"mean call"},
               {"longest call", Holds::Number, {}, Shown::IfRoom},
               {"in graphs", Holds::Number, "calls replayed from a CUDA or HIP graph"}}};
  const PerStep per_step(rank);
  for (const KernelRow& row : first(rank.kernels, out.limit())) {
    table.rows.push_back(
        {{brief_name(row.name)},
         row.launcher.empty() ? Cell{.text = "no launch recorded", .unknown = true} : Cell{row.launcher},
         per_step.calls(row.calls),
         share_cell(fraction_of(row.time, whole)),
         per_step.time(row.time),
         time_cell(row.time / std::max<std::int64_t>(1, row.calls)),
         time_cell(row.longest),
         row.graph_calls > 0 ? per_step.calls(row.graph_calls) : Cell{}});
  }
  if (out.on_page()) out.note("Click a row to see its whole name.");
  close_table(out, table, rank.kernels.size(), "kernels", profile);
}

void collectives_section(Writer& out, const Profile& profile) {
  if (profile.collectives.empty()) return out.absent(out.on_page() ? "" : "The trace has no collectives.");
  out.fact(out.in_summary() ? "Comm" : "", collectives_sentence(profile));
  if (out.in_summary()) return;
  pipeline_table(out, profile);
  // With one rank, the sentence says why the two are unknown.
  const bool several = profile.ranks.size() > 1;
  const auto split_cell = [&](std::optional<Nanoseconds> time) { return time || several ? time_cell(time) : Cell{}; };
  Table table{{{"Collective, each call", Holds::Text},
               {"step"},
               {"size"},
               {"time", Holds::Number, several ? "the mean over the ranks" : ""},
               {"waiting", Holds::Number, "for the last rank to arrive"},
               {"transfer"},
               {"bus bandwidth", Holds::Number, "nccl-tests' busbw, which compares with a link's speed"},
               {"last rank"},
               {"why it is late", Holds::Prose}}};
  for (const Collective* one :
       heaviest(profile.collectives, out.limit(), [](const Collective& each) { return each.duration; })) {
    table.rows.push_back({{one->kind},
                          one->step ? count_cell(one->step) : Cell{},
                          bytes_cell(one->bytes),
                          time_cell(one->duration),
                          split_cell(one->waiting),
                          split_cell(one->transfer),
                          bus_bandwidth_cell(*one),
                          one->late_rank ? count_cell(one->late_rank) : Cell{},
                          {one->lateness ? describe(*one->lateness, profile.ranks.front().mean_step.on_gpu()) : ""}});
  }
  out.table(table);
  out.left_out(out.limit(), profile.collectives.size(), "collectives", "These are the longest; --csv writes them all.");
}

}  // namespace eaves::report::profiled
