#include "recover.h"

#include <algorithm>

#include "budget/activity.h"
#include "device_tasks.h"
#include "stream_waits.h"

namespace eaves::analysis {
namespace {

/// For each step, the last work that it launched on each stream, and the last that came before it from no step.
struct StepEdges {
  std::vector<Dependency> own;
  std::vector<Dependency> earlier;
};

StepEdges find_step_edges(const Attribution& facts, const Streams& streams) {
  const Steps& steps = facts.steps;
  const Column<trace::GpuEvent>& gpu = facts.calls.trace().gpu;
  StepEdges edges;
  for (Index stream = 0; stream < streams.size(); ++stream) {
    const std::span<const Index> events = streams.events(stream);
    for (std::size_t at = 0; at < events.size(); ++at) {
      const Index step = steps.of_gpu_event(events[at]);
      const bool last = at + 1 == events.size() || steps.of_gpu_event(events[at + 1]) != step ||
                        gpu[events[at + 1]].end < gpu[events[at]].end;
      if (!last) continue;
      if (step != kNone) {
        edges.own.push_back({step, events[at]});
        continue;
      }
      const auto next = std::ranges::lower_bound(steps.windows(), gpu[events[at]].end, {}, &StepWindow::wall_start);
      if (next != steps.windows().end())
        edges.earlier.push_back({static_cast<Index>(next - steps.windows().begin()), events[at]});
    }
  }
  std::ranges::sort(edges.own);
  std::ranges::sort(edges.earlier);
  return edges;
}

/// A marker that follows the latest of some moments.
class LatestOf {
 public:
  explicit LatestOf(TaskBuilder& builder) : graph_(builder.tasks.graph), marker_(builder.add_marker()) {}

  void add(Moment moment) {
    graph_.wait(marker_, moment.task);
    if (latest_.task == kNone || moment.time > latest_.time) latest_ = moment;
  }
  /// It was recorded at `time`.
  Moment finish(Nanoseconds time) && {
    if (time > latest_.time) graph_.wait(marker_, latest_.task, time - latest_.time);
    return {time, marker_};
  }

 private:
  simulate::Graph& graph_;
  Task marker_;
  Moment latest_;
};

void add_step_markers(TaskBuilder& builder, Lanes& lanes, const Streams& streams, const HostTasks& host,
                      const std::vector<Task>& gpu_tasks) {
  const Calls& calls = builder.facts.calls;
  const Column<trace::GpuEvent>& gpu = calls.trace().gpu;
  // A TPU's steps are its own, and the trace does not tie its work to the host.
  const bool device_only = !gpu.empty() && host.device_calls.empty();
  const auto on_host = [&](Nanoseconds time) {
    const Moment moment{std::min(time, host.end), builder.add_marker()};
    lanes.anchor(moment.task, moment.time);
    return moment;
  };
  const auto add_work = [&](LatestOf& marker, const std::vector<Dependency>& edges, Index step) {
    for (const Dependency& edge : std::ranges::equal_range(edges, step, {}, &Dependency::waiter))
      marker.add({gpu[edge.on].end, gpu_tasks[edge.on]});
  };
  const StepEdges edges = find_step_edges(builder.facts, streams);
  Moment previous{calls.start(), RankTasks::kOrigin};
  for (Index step = 0; step < builder.facts.steps.windows().size(); ++step) {
    const StepWindow& window = builder.facts.steps.windows()[step];
    const Moment host_start = on_host(window.start);
    const Moment host_end = on_host(window.end);
    LatestOf start(builder);
    start.add(previous);
    if (!device_only) start.add(host_start);
    add_work(start, edges.earlier, step);
    const Moment wall_start = std::move(start).finish(window.wall_start);
    LatestOf end(builder);
    end.add(wall_start);
    if (!device_only) end.add(host_end);
    add_work(end, edges.own, step);
    previous = std::move(end).finish(window.wall_end);
    if (!window.budgeted) continue;
    builder.tasks.steps.push_back(window.start - calls.start());
    builder.tasks.wall.add(wall_start, previous);
    if (!device_only) builder.tasks.host.add(host_start, host_end);
  }
}

/// The row of most of the time in and beneath `event`. It differs from the event's own if that only passes work on.
Index main_row(const Calls& calls, const WorkRows& rows, Index event) {
  Index longest = event;
  for (Index index = event + 1, end = calls.end_of(event); index < end; ++index) {
    if (rows.of_event[index] != kNone && calls.self(index).cpu > calls.self(longest).cpu) longest = index;
  }
  return rows.of_event[longest];
}

}  // namespace

RankTasks recover_tasks(const Attribution& facts, const WorkRows& rows, const RankCollectives& collectives) {
  TaskBuilder builder(facts, rows, collectives);
  Lanes lanes(builder);
  const HostTasks host = add_host_tasks(builder, lanes);
  const Streams streams(facts.calls);
  add_step_markers(builder, lanes, streams, host, add_device_tasks(builder, streams, host));
  return std::move(builder.tasks);
}

RankTasks offload_tasks(const Attribution& facts, const WorkRows& rows) {
  constexpr Nanoseconds kKernelGap = kMicrosecond;
  const RankCollectives none;
  TaskBuilder builder(facts, rows, none);
  simulate::Graph& graph = builder.tasks.graph;
  simulate::Resource host{RankTasks::kOrigin};
  simulate::Resource stream{RankTasks::kOrigin};
  const auto marker_after = [&](std::initializer_list<Task> tasks) {
    const Task marker = builder.add_marker();
    for (const Task task : tasks) graph.wait(marker, task);
    return marker;
  };
  const HostActivity on_cpu(facts.calls, facts.phases, false);
  for (Index step = 0; step < facts.steps.windows().size(); ++step) {
    const StepWindow& window = facts.steps.windows()[step];
    if (!window.budgeted) continue;
    const Task start = marker_after({host.last, stream.last});
    const Task host_start = marker_after({host.last});
    on_cpu.each_part(window.wall_start, window.wall_end, [&](const Segment& part) {
      const Nanoseconds duration = part.end - part.start;
      Activity activity = part.event == kNone ? builder.context_at(kNone, part.start) : builder.context_of(part.event);
      activity.line = part.line;
      if (part.event == kNone && duration <= kLongestBrief) activity.marks |= mark::kBrief;
      if (part.event != kNone) activity.name = builder.name_of(facts.calls.event(part.event).name);
      if (part.line == Line::Compute || part.line == Line::Copies)
        activity.row = main_row(facts.calls, rows, part.event);
      if (activity.row == kNone) {
        builder.add(host, builder.id_of(activity), duration, step);
        return;
      }
      Activity launching = activity;
      launching.line = Line::Launching;
      launching.marks |= mark::kLaunches;
      activity.marks |= mark::kOnDevice;
      const Task launch = builder.add(host, builder.id_of(launching), duration, step);
      graph.wait(builder.add(stream, builder.id_of(activity), duration, step, kKernelGap), launch);
      if (rows.rows[activity.row].name == "aten::_local_scalar_dense") host.last = marker_after({stream.last});
    });
    builder.tasks.steps.push_back(window.start - facts.calls.start());
    builder.tasks.host.add({window.wall_start, host_start}, {window.wall_end, marker_after({host.last})});
    builder.tasks.wall.add({window.wall_start, start}, {window.wall_end, marker_after({host.last, stream.last})});
  }
  return std::move(builder.tasks);
}

}  // namespace eaves::analysis
