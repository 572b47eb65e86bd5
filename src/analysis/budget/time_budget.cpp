#include "time_budget.h"

#include <algorithm>

#include "activity.h"

namespace eaves::analysis {
namespace {

using trace::GpuEvent;

Budget mean_budget(const Steps& steps, const Segments& timeline) {
  std::vector<Budget> budgets;
  for (const StepWindow& window : steps.windows()) {
    if (window.budgeted) budgets.push_back(budget_within(timeline, window.wall_start, window.wall_end));
  }
  std::vector<const Budget*> all;
  all.reserve(budgets.size());
  for (const Budget& budget : budgets) all.push_back(&budget);
  return mean_of(all);
}

/// `events` are one GPU's, and not empty. Parts of a recording share out their events by launch, and busy time by the
/// clock.
GpuSummary summarize_gpu(const Calls& calls, std::span<const Index> events, const Segments& busy) {
  const trace::Trace& trace = calls.trace();
  const GpuEvent& first = trace.gpu[events.front()];
  GpuSummary gpu{.device = trace::device_name(first.device), .start = first.start - calls.start()};
  const trace::GpuProperties* properties = trace.header.find_gpu(first.device);
  if (properties != nullptr && !properties->name.empty()) gpu.name = properties->name;
  for (const Index index : events) {
    const GpuEvent& event = trace.gpu[index];
    gpu.span = std::max(gpu.span, event.end - first.start);
    if (!trace.owns(event)) continue;
    gpu.kernel_count += event.is_kernel() ? 1 : 0;
    (event.is_kernel() ? gpu.kernel_time : gpu.copy_time) += event.duration();
    if (event.launch == kNone) {
      gpu.unlaunched_time += event.duration();
    } else if (calls[event.launch].role == Role::GraphLaunch) {
      gpu.graph_time += event.duration();
    }
  }
  for (const Segment& segment : busy) {
    const Nanoseconds time = trace.own_gpu_time.overlap(segment.start, segment.end);
    gpu.busy += time;
    if (segment.line == Line::Communication) gpu.exposed_communication += time;
  }
  return gpu;
}

/// Returns the busiest GPU's timeline.
Segments add_gpus(const Calls& calls, const Steps& steps, const Phases& phases, RankProfile& rank) {
  const trace::Trace& trace = calls.trace();
  const HostActivity host(calls, phases, true);
  Segments busiest;
  for (Index first = 0, last = 0; first < trace.gpu.size(); first = last) {
    std::vector<Index> all;
    std::vector<Index> selected;
    for (; last < trace.gpu.size() && trace.gpu[last].device == trace.gpu[first].device; ++last) {
      all.push_back(last);
      if (steps.selected(steps.of_gpu_event(last))) selected.push_back(last);
    }
    const Segments busy = gpu_busy(trace, all);
    Segments timeline = gpu_activity(calls, phases, busy, host);
    if (!selected.empty()) {
      GpuSummary& gpu = rank.gpus.emplace_back(selected.size() == all.size()
                                                   ? summarize_gpu(calls, all, busy)
                                                   : summarize_gpu(calls, selected, gpu_busy(trace, selected)));
      gpu.budget = mean_budget(steps, timeline);
    }
    if (trace.gpu[first].device == steps.device()) busiest = std::move(timeline);
  }
  return busiest;
}

/// The operator that a wait belongs to says more than "cudaStreamSynchronize".
StringId name_to_blame(const Calls& calls, const Segment& segment) {
  return calls.event(segment.line == Line::Synchronization ? calls.outermost_operator(segment.event) : segment.event)
      .name;
}

void add_causes(const Calls& calls, const Steps& steps, const Segments& timeline, MeanStep& mean) {
  std::vector<LineTimes> blamed(calls.trace().names.size());
  for (const StepWindow& window : steps.windows()) {
    if (!window.budgeted) continue;
    each_within(timeline, window.wall_start, window.wall_end, [&](const Segment& part) {
      const Nanoseconds time = part.end - part.start;
      if (part.line >= Line::Input && part.event != kNone) {
        blamed[name_to_blame(calls, part)][part.line] += time;
      } else if (part.line == Line::Copies && mean.on_gpu()) {
        const KernelInfo& copy = calls.kernel(calls.trace().gpu[part.event].name);
        mean.host_transfers += copy.crosses_to_host ? time : 0;
        mean.pageable_transfers += copy.pageable ? time : 0;
      }
    });
  }
  mean.host_transfers /= mean.steps;
  mean.pageable_transfers /= mean.steps;
  for (StringId name = 0; name < blamed.size(); ++name) {
    for (const Line line : kLines) {
      const Nanoseconds time = blamed[name][line] / mean.steps;
      if (time > 0) mean.idle_causes.push_back({line, std::string(calls.trace().names[name]), time});
    }
  }
  std::ranges::stable_sort(mean.idle_causes, std::greater(), &IdleCause::time);
}

double count_launches(const Calls& calls, const Steps& steps, bool on_gpu) {
  std::int64_t count = 0;
  if (on_gpu) {
    for (Index index = 0; index < calls.trace().gpu.size(); ++index)
      count += steps.budgeted(steps.of_gpu_event(index)) ? 1 : 0;
  } else {
    for (Index index = 0; index < calls.size(); ++index) {
      if (calls.runs_graphs() && calls.event(index).kind != trace::HostKind::Operator) continue;
      count += steps.budgeted(steps.at(calls.event(index).start)) ? 1 : 0;
    }
  }
  return static_cast<double>(count) / steps.budgeted_count();
}

void add_steps(const Calls& calls, const Steps& steps, const Segments& timeline, RankProfile& rank) {
  std::vector<Step> own;
  for (const StepWindow& window : steps.windows()) {
    if (!window.selected || !calls.trace().own.holds(window.start)) continue;
    own.push_back({window.name, window.number, window.start - calls.start(), window.end - window.start, window.status,
                   window.budgeted, budget_within(timeline, window.wall_start, window.wall_end),
                   window.wall_start - calls.start()});
  }
  rank.mean_step.steps = steps.budgeted_count();
  rank.mean_step.budget = mean_budget(steps, timeline);
  set_spreads(own, rank.mean_step);
  if (steps.source() != StepSource::None) rank.steps = std::move(own);
}

void add_overhead(const trace::RecorderNotes& notes, RankProfile& rank) {
  rank.threads = notes.threads;
  rank.planned = notes.planned;
  rank.samples = notes.samples;
  rank.tokens = notes.tokens;
  rank.cpu_has_bf16 = notes.cpu_has_bf16;
  rank.cpu_wait_share = notes.cpu_wait_share;
  if (notes.unprofiled_steps.empty()) return;
  // A host that never waits runs ahead of its GPU for some steps, and its own clock then reads too little.
  const LineTimes lines = rank.mean_step.budget.lines();
  const Nanoseconds least = rank.mean_step.on_gpu() ? lines[Line::Compute] + lines[Line::Copies] : 0;
  for (const Nanoseconds time : notes.unprofiled_steps) rank.unprofiled_steps.push_back(std::max(time, least));
  rank.overhead = Overhead{rank.mean_step.spread.median, spread_of(rank.unprofiled_steps).median};
}

}  // namespace

void set_spreads(std::span<const Step> steps, MeanStep& mean) {
  std::vector<Nanoseconds> durations;
  EnumArray<Line, std::vector<Nanoseconds>, kLines.size()> line_times;
  for (const Step& step : steps) {
    if (!step.is_timed()) continue;
    const LineTimes lines = step.budget.lines();
    durations.push_back(total(lines));
    for (const Line line : kLines) line_times[line].push_back(lines[line]);
  }
  if (durations.empty()) return;  // A part that lies outside the steps.
  mean.spread = spread_of(std::move(durations));
  for (const Line line : kLines) mean.line_spreads[line] = spread_of(std::move(line_times[line]));
}

Segments add_time_budget(const Calls& calls, const Steps& steps, const Phases& phases, RankProfile& rank) {
  const trace::Trace& trace = calls.trace();
  rank.step_source = steps.source();
  rank.mean_step.device = trace::device_name(steps.device());
  Segments timeline =
      trace.gpu.empty() ? HostActivity(calls, phases, false).timeline() : add_gpus(calls, steps, phases, rank);
  add_steps(calls, steps, timeline, rank);
  add_causes(calls, steps, timeline, rank.mean_step);
  rank.mean_step.launches = count_launches(calls, steps, rank.mean_step.on_gpu());
  if (trace.header.recorder) add_overhead(*trace.header.recorder, rank);
  return timeline;
}

}  // namespace eaves::analysis
