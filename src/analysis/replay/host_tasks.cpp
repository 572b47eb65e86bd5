#include "host_tasks.h"

#include <algorithm>
#include <map>

#include "eaves/base/text.h"
#include "main_lane.h"
#include "thread_walker.h"

namespace eaves::analysis {
namespace {

enum class ThreadUse : std::uint8_t { Ignored, Main, Worker, Collectives };

/// Watchdogs poll the runtime and hold nothing up, and a loader's threads show in the waits for their batches.
ThreadUse use_of(const Calls& calls, ThreadEvents thread) {
  if (calls.event(thread.first).thread == calls.main_thread()) return ThreadUse::Main;
  if (!calls.runs_graphs() && is_host_collective(calls, thread.first)) return ThreadUse::Collectives;
  const bool drives_gpu = !calls.trace().gpu.empty();
  for (Index index = thread.first; index < thread.end; ++index) {
    const Call& call = calls[index];
    const bool is_runtime = calls.event(index).kind == trace::HostKind::Runtime;
    const bool works =
        drives_gpu ? (call.has_gpu_work && is_runtime) || call.in_backward : !is_runtime && call.role != Role::Loading;
    if (works || (calls.runs_graphs() && call.role == Role::Input)) return ThreadUse::Worker;
  }
  return ThreadUse::Ignored;
}

struct Loader {
  Moment start;  // A marker at the start of the first step that waited.
  std::map<Index, Moment> batches;
};

/// The batches of a loader with workers come at the loader's pace, however fast the job is. That pace is known only
/// if the job often had to wait.
Loader add_loader(TaskBuilder& builder) {
  // A shorter wait is more likely the cost of receiving a batch that was ready.
  constexpr Nanoseconds kLongestHandOver = 2 * kMillisecond;
  constexpr double kLeastShareOfStep = 0.15;
  constexpr Nanoseconds kHandOver = 200 * kMicrosecond;
  const Calls& calls = builder.facts.calls;
  const auto step_of = [&](Index event) { return builder.facts.steps.at(calls.event(event).start); };
  const auto is_late = [&](Index fetch) {
    if (step_of(fetch) == kNone || calls.event(fetch).duration() <= kLongestHandOver) return false;
    const StepWindow& step = builder.facts.steps.windows()[step_of(fetch)];
    return static_cast<double>(calls.event(fetch).duration()) >
           kLeastShareOfStep * static_cast<double>(step.end - step.start);
  };
  std::vector<Index> late;
  std::size_t fetches = 0;
  for (Index index = 0; index < calls.size(); ++index) {
    if (calls[index].role != Role::Input || calls[index].has_gpu_work) continue;
    bool prefetched = contains(calls.name(index), "MultiProcessing");
    const Index end = calls.end_of(index);
    for (Index inner = index + 1; calls.runs_graphs() && inner < end; ++inner)
      prefetched = prefetched || contains(calls.name(inner), "Prefetch");
    fetches += prefetched ? 1 : 0;
    if (prefetched && is_late(index)) late.push_back(index);
    index = end - 1;
  }
  std::ranges::sort(late, {}, [&](Index index) { return calls.event(index).end; });
  const bool steady = !late.empty() && step_of(late.front()) < step_of(late.back()) && 4 * late.size() >= fetches;
  builder.tasks.loader_hidden = fetches > 0 && !steady;
  if (!steady) return {};
  Loader loader{{builder.facts.steps.windows()[step_of(late.front())].start, builder.add_marker()}};
  simulate::Resource workers{loader.start.task};
  Nanoseconds now = loader.start.time;
  for (const Index fetch : late) {
    Activity activity = builder.context_of(fetch);
    activity.line = Line::Input;
    activity.name = builder.name_of(calls.event(fetch).name);
    const Nanoseconds ready = calls.event(fetch).end - kHandOver;
    loader.batches[fetch] = {
        ready, builder.add(workers, builder.id_of(activity), ready - std::exchange(now, ready), step_of(fetch))};
  }
  builder.tasks.loader.add(loader.batches[late.front()], loader.batches[late.back()],
                           step_of(late.back()) - step_of(late.front()));
  return loader;
}

/// A collective that a backend such as gloo runs on a thread of its own.
struct Queued {
  Index event = kNone;
  Task arrival = kNone;
  Moment previous;  // On its thread.
  Nanoseconds called = 0;
};

void add_collective_thread(TaskBuilder& builder, ThreadEvents thread, std::vector<Queued>& queued,
                           std::vector<Completion>& completions) {
  const Calls& calls = builder.facts.calls;
  simulate::Resource worker;
  Moment previous{calls.start(), RankTasks::kOrigin};
  for (Index index = thread.first; index < thread.end; index = calls.end_of(index)) {
    const trace::HostEvent& event = calls.event(index);
    if (!is_host_collective(calls, index)) continue;
    const Task arrival = builder.add_collective(worker, {index, false}, builder.context_of(index), event.start,
                                                event.end, builder.facts.steps.at(event.start));
    queued.push_back({index, arrival, std::exchange(previous, {event.end, worker.last}), event.start});
    completions.push_back({event.start, {event.end, worker.last}, true});
  }
}

void credit_callers(TaskBuilder& builder, std::vector<Queued>& queued) {
  const Calls& calls = builder.facts.calls;
  for (Queued& each : queued) {
    const Index caller = builder.collectives.callers.find(each.event);
    if (caller == kNone) continue;
    each.called = calls.event(caller).start;
    // The call says what the collective is for.
    Activity activity = builder.context_of(caller);
    const Task transfer = each.arrival + 1;
    activity.line = Line::Communication;
    const Activity own = builder.tasks.activities[builder.tasks.graph.kind(transfer)];
    activity.name = own.name;
    activity.marks |= own.marks;
    builder.reassign(transfer, builder.id_of(activity), builder.facts.steps.at(calls.event(each.event).start));
  }
}

/// TensorFlow and JAX wait for a device with no runtime call, so any moment at which it ran dry may have ended a wait.
/// PyTorch records its waits, and only a very close match is taken for one that was lost.
void add_device_completions(TaskBuilder& builder, HostTasks& host, std::vector<Completion>& completions) {
  constexpr Nanoseconds kShortestIdle = 100 * kMicrosecond;
  const Calls& calls = builder.facts.calls;
  const Column<trace::GpuEvent>& events = calls.trace().gpu;
  const auto launched = [&](Index event) {
    return events[event].launch == kNone ? calls.start() : calls.event(events[event].launch).start;
  };
  for (Index index = 0, latest = 0; index < events.size(); ++index) {
    if (events[index].device != events[latest].device || events[index].end > events[latest].end) latest = index;
    const Nanoseconds end = events[latest].end;
    const bool last = index + 1 == events.size() || events[index + 1].device != events[index].device;
    const bool ran_dry = calls.runs_graphs()
                             ? last || events[index + 1].start - end >= kShortestIdle
                             : end - launched(index) >= kShortestIdle && (last || launched(index + 1) >= end);
    if (!ran_dry) continue;
    host.awaited_work.emplace_back(latest, builder.add_marker());
    completions.push_back({.start = events[latest].start,
                           .end = {end, host.awaited_work.back().second},
                           .slack = calls.runs_graphs() ? 0.2 : 0.01});
  }
}

Nanoseconds host_end(const Attribution& facts) {
  const trace::Trace& trace = facts.calls.trace();
  Nanoseconds end = facts.steps.source() == StepSource::None ? facts.calls.start() : facts.steps.windows().back().end;
  for (const trace::HostEvent& event : trace.host) end = std::max(end, event.end);
  return trace.gpu.empty() ? facts.calls.end() : end;
}

/// A stream's launches mostly follow each other, so the search starts from the last answer.
std::vector<Index> find_launches(const trace::Trace& trace, const std::vector<DeviceCall>& calls) {
  std::vector<Index> launches;
  launches.reserve(trace.gpu.size());
  std::size_t at = 0;
  for (const trace::GpuEvent& event : trace.gpu) {
    const auto holds = [&](std::size_t call) {
      return call < calls.size() && calls[call].event <= event.launch && event.launch < calls[call].end;
    };
    if (!holds(at)) ++at;
    if (!holds(at))
      at =
          static_cast<std::size_t>(std::ranges::upper_bound(calls, event.launch, {}, &DeviceCall::end) - calls.begin());
    launches.push_back(holds(at) ? static_cast<Index>(at) : kNone);
  }
  return launches;
}

}  // namespace

HostTasks add_host_tasks(TaskBuilder& builder, Lanes& lanes) {
  const Calls& calls = builder.facts.calls;
  HostTasks host{.end = host_end(builder.facts)};
  const Loader loader = add_loader(builder);
  ThreadEvents main;
  std::vector<Queued> queued;
  std::vector<Completion> completions;
  for (ThreadEvents thread; thread.end < calls.size();) {
    thread = {thread.end, calls.end_of_thread(thread.end)};
    const ThreadUse use = use_of(calls, thread);
    if (use == ThreadUse::Main) main = thread;
    if (use == ThreadUse::Worker) walk_worker(builder, lanes, thread, loader.batches, host.device_calls);
    if (use == ThreadUse::Collectives) add_collective_thread(builder, thread, queued, completions);
  }
  add_device_completions(builder, host, completions);
  credit_callers(builder, queued);

  const auto before_main = std::ssize(host.device_calls);
  std::vector<Nanoseconds> pauses{host.end};
  for (const Queued& each : queued) pauses.push_back(each.called);
  const auto posted = [&](const CollectiveCall& call) { return calls.start() + call.start - call.head_start; };
  for (const CollectiveCall& call : builder.collectives.calls) {
    if (call.head_start > 0) pauses.push_back(posted(call));
  }
  MainLane lane(builder, lanes, std::move(completions), std::move(pauses));
  walk_main(builder, lanes, lane, main, host.end, loader.batches, host.device_calls);
  lanes.connect();
  if (loader.start.task != kNone) lanes.anchor(loader.start.task, loader.start.time);
  for (const Queued& each : queued) {
    // The delay is that of waking the backend's thread, after the call or after its previous collective.
    const Nanoseconds delay = calls.event(each.event).start - std::max(each.called, each.previous.time);
    lanes.anchor(each.arrival, each.called, delay);
    if (each.previous.time > each.called) builder.tasks.graph.wait(each.arrival, each.previous.task, delay);
  }
  for (std::size_t at = 0; const CollectiveCall& call : builder.collectives.calls) {
    Meeting& meeting = builder.tasks.meetings[at++];
    if (call.head_start == 0 || meeting.arrival == kNone) continue;
    meeting.arrival = builder.add_marker();
    lanes.anchor(meeting.arrival, posted(call));
  }
  // The main thread was walked last.
  std::ranges::rotate(std::ranges::lower_bound(host.device_calls.begin(), host.device_calls.begin() + before_main,
                                               main.first, {}, &DeviceCall::event),
                      host.device_calls.begin() + before_main, host.device_calls.end());
  host.launches = find_launches(calls.trace(), host.device_calls);
  return host;
}

}  // namespace eaves::analysis
