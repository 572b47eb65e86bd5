#include "rank.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "budget/step_timeline.h"
#include "budget/time_budget.h"
#include "eaves/base/error.h"
#include "eaves/base/parallel.h"
#include "memory/peak.h"
#include "operators/place_on_roofline.h"
#include "operators/roofs.h"
#include "operators/table.h"
#include "ranks/collective_calls.h"
#include "replay/recover.h"

namespace eaves::analysis {
namespace {

void side_by_side(int threads, const std::vector<std::function<void()>>& tasks) {
  parallel_for(tasks.size(), threads, [&](std::size_t index) { tasks[index](); });
}

Steps steps_of(const Calls& calls, const std::filesystem::path& file, const Options& options) {
  try {
    return {calls, options.steps};
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", file.string(), error.what()));
  }
}

Gaps gaps_of(const Calls& calls, const RankProfile& rank, const CountedWork& work) {
  constexpr double kLongestLaunchGap = 20 * kMicrosecond;
  const trace::Trace& trace = calls.trace();
  const MeanStep& mean = rank.mean_step;
  const Nanoseconds queued = mean.budget.lines()[Line::DeviceGaps];
  const bool gpu_memory =
      std::ranges::any_of(rank.memory, [](const DeviceMemory& memory) { return memory.device != "cpu"; });
  Nanoseconds loading = 0;
  for (const OperatorRow& row : rank.operators) {
    if (row.name.starts_with("cuLibraryLoad") || row.name.starts_with("cuModuleLoad")) loading += row.step_self.cpu;
  }
  return {.shapes = !calls.has_shapes(),
          .memory = trace.memory.empty(),
          .unexplained_idle =
              queued > mean.duration() / 5 && static_cast<double>(queued) > mean.launches * kLongestLaunchGap,
          .gpu_events = trace.gpu.empty() && (gpu_memory || trace.diagnostics[trace::Fault::LaunchWithoutKernel] > 0 ||
                                              (rank.partial && !trace.header.gpus.empty())),
          .starting_up = loading > mean.duration() / 10,
          .graph_kernels = work.graph_kernels};
}

}  // namespace

AnalyzedTrace analyze_trace(const trace::Trace& trace, const std::filesystem::path& file, const Options& options,
                            std::size_t ranks, int threads, EventTable* events) {
  const Calls calls(trace);
  const Steps steps = steps_of(calls, file, options);
  std::optional<Phases> phases;
  std::optional<Costs> costs;
  std::optional<ShapeTexts> shapes;
  RankCollectives collectives;
  std::optional<Marks> marks;
  std::optional<Modules> modules;
  std::optional<Sources> sources;
  side_by_side(threads,
               {[&] { marks.emplace(calls, steps, costs.emplace(calls, steps)); },
                [&] { phases.emplace(calls, steps); }, [&] { shapes.emplace(calls); }, [&] { modules.emplace(calls); },
                [&] { sources.emplace(calls); }, [&] { collectives = collective_calls(calls, steps); }});
  const Attribution facts{calls, steps, *phases, *modules, *sources, *marks};

  RankProfile rank{.file = file.string(),
                   .partial = trace.diagnostics.partial(),
                   .origin = trace.header.base_time + calls.start(),
                   .world_size = trace.header.world_size,
                   .groups = trace.header.groups,
                   .framework = trace.header.framework,
                   .capabilities = trace.header.capabilities};
  CountedWork work;
  WorkRows rows;
  RankTasks tasks;
  const auto time = [&] {
    const Segments activity = add_time_budget(calls, steps, *phases, rank);
    rank.collectives = place_in_budget(calls, steps, collectives, activity);
    if (!options.timeline) return;
    rank.timeline = step_timeline(calls, steps, *phases, activity, collectives, ranks);
    for (TimelineTrack& track : rank.timeline->tracks) track.name = device_label(rank, track.name);
  };
  const auto replay = [&] {
    rows = split_into_rows(calls, steps, *costs, *shapes);
    tasks = recover_tasks(facts, rows, collectives);
  };
  side_by_side(
      threads,
      {replay, time, [&] { add_operator_tables(calls, steps, *sources, *costs, *shapes, rank); },
       [&] { rank.modules = modules->table(steps, *phases); }, [&] { rank.memory = memory_use(facts); },
       [&] { work = count_work(calls, steps, *costs, *marks); }, [&] { rank.kernels = kernel_table(calls, steps); }});

  rank.sources.exact = trace.exact_lines;
  rank.known_matrix_flops = work.matrix_flops;
  rank.matrix_flops_complete = work.matrix_flops_complete;
  rank.modelled_share = work.modelled_share;
  const Gaps gaps = gaps_of(calls, rank, work);
  if (gaps.gpu_events) {
    // The host's time in an operator is then that of launching it, which says nothing of its rate.
    rank.roofline.no_roof_reason = "the job used a GPU, and the trace has none of its kernels' times";
  } else {
    rank.roofline = choose_roofs(trace.header, rank.mean_step.device, file, options);
    place_on_roofline(calls, *costs, *shapes, work, rank.mean_step, rank.roofline);
  }
  for (const WorkRow& row : rows.rows) {
    if (options.step_work && (row.calls > 0 || row.time > 0)) rank.work.rows.push_back(row);
  }
  if (rank.roofline.ceilings) {
    const auto memory = std::ranges::find(rank.memory, rank.mean_step.device, &DeviceMemory::device);
    if (memory != rank.memory.end() && !memory->capacity) memory->capacity = rank.roofline.ceilings->memory_bytes;
  }
  AnalyzedTrace analyzed{std::move(rank), trace.diagnostics, gaps, std::move(tasks)};
  if (options.project != nullptr && trace.gpu.empty()) analyzed.offloaded = offload_tasks(facts, rows);
  if (events != nullptr) analyzed.events = events->add(facts, *costs, *shapes);
  return analyzed;
}

}  // namespace eaves::analysis
