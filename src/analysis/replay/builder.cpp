#include "builder.h"

namespace eaves::analysis {
namespace {

std::uint64_t key_of(CollectiveEvent event) { return pair_key(event.on_device ? 1 : 0, event.index); }

}  // namespace

TaskBuilder::TaskBuilder(const Attribution& known, const WorkRows& work, const RankCollectives& found)
    : facts(known), rows(work), collectives(found), names_(known.calls.trace().names.size()) {
  id_of({.marks = mark::kMarker});
  tasks.graph.add(id_of({.line = Line::DeviceGaps,
                         .marks = mark::kMarker,
                         .name = tasks.names.intern("a later start of the recording")}));
  tasks.meetings.resize(collectives.events.size());
  for (Index at = 0; at < collectives.events.size(); ++at) meetings_[key_of(collectives.events[at])] = at;
  for (Index module = 0; module < facts.modules.size(); ++module)
    tasks.modules.push_back({tasks.names.intern(facts.modules.name(module)), facts.modules.parent(module)});
  tasks.frames = facts.sources.frames();
  tasks.rows = rows.rows;
  for (const WorkRow& row : rows.rows) row_names_.push_back(tasks.names.intern(row.name));
  tasks.counts = facts.marks.counts();
}

std::size_t TaskBuilder::Hash::operator()(const Activity& activity) const {
  std::uint64_t hash = static_cast<std::uint64_t>(activity.line) * 8 + static_cast<std::uint64_t>(activity.phase);
  for (const std::uint64_t part : {pair_key(activity.marks, activity.kernel), pair_key(activity.call, activity.module),
                                   pair_key(activity.frame, activity.row)}) {
    hash = (hash ^ part ^ (hash >> 29U)) * 0x9E3779B97F4A7C15U;
  }
  return hash;
}

Index TaskBuilder::id_of(const Activity& activity) {
  const auto [known, added] = activities_.try_emplace(activity, static_cast<Index>(tasks.activities.size()));
  if (added) {
    tasks.activities.push_back(activity);
    tasks.usage.emplace_back();
  }
  return known->second;
}

StringId TaskBuilder::name_of(StringId in_trace) {
  if (names_[in_trace] == 0) names_[in_trace] = tasks.names.intern(facts.calls.trace().names[in_trace]);
  return names_[in_trace];
}

/// Another thread's work lies inside the ranges that are open on the main thread, as a backward pass does.
Index TaskBuilder::enclosing_range(const trace::HostEvent& event) const {
  const Calls& calls = facts.calls;
  if (event.parent != kNone || event.thread == calls.main_thread()) return event.parent;
  Index range = calls.event_at(calls.main_thread(), event.start);
  while (range != kNone && !calls.is_range(range)) range = calls.event(range).parent;
  return range;
}

Index TaskBuilder::call_of(Index event, int depth) {
  constexpr int kDeepest = 64;
  if (event == kNone || depth == kDeepest) return kNone;
  KnownCall& recent = recent_calls_[event % recent_calls_.size()];
  if (recent.event == event) return recent.node;
  const trace::HostEvent& call = facts.calls.event(event);
  const Index parent = call_of(enclosing_range(call), depth + 1);
  Index& node = calls_[pair_key(parent, call.name)];
  if (node == kNone) {
    node = static_cast<Index>(tasks.calls.size());
    tasks.calls.push_back({name_of(call.name), parent, facts.calls.is_range(event)});
  }
  recent = {event, node};
  return node;
}

Activity TaskBuilder::context_of(Index event) {
  if (event == kNone) return {};
  return {.phase = phase_of(facts.calls.stage(event)).value_or(facts.phases.at(facts.calls.event(event).start)),
          .marks = facts.marks[event],
          .call = call_of(event),
          .module = facts.modules.of_event(event),
          .frame = facts.sources.of_event(event)};
}

Activity TaskBuilder::context_at(Index event, Nanoseconds time) {
  const trace::ThreadId thread = facts.calls.main_thread();
  return {.phase = facts.phases.at(time),
          .marks = facts.marks[event],
          .call = call_of(event),
          .module = facts.modules.at(thread, time),
          .frame = facts.sources.at(thread, time).frame};
}

Task TaskBuilder::add(simulate::Resource& resource, Index activity, Nanoseconds duration, Index step, Nanoseconds gap) {
  if (facts.steps.budgeted(step)) {
    tasks.usage[activity].time += duration;
    ++tasks.usage[activity].tasks;
  }
  return tasks.graph.add(resource, activity, duration, gap);
}

void TaskBuilder::lengthen(Task task, Nanoseconds by, Index step) {
  tasks.graph.set_duration(task, tasks.graph.duration(task) + by);
  if (facts.steps.budgeted(step)) tasks.usage[tasks.graph.kind(task)].time += by;
}

void TaskBuilder::remove_wait(Task task, Nanoseconds waited, Index step) {
  lengthen(task, -waited, step);
  if (facts.steps.budgeted(step)) tasks.usage[tasks.graph.kind(task)].waiting += waited;
}

void TaskBuilder::reassign(Task task, Index activity, Index step) {
  for (const int sign : {-1, 1}) {
    Usage& usage = tasks.usage[tasks.graph.kind(task)];
    usage.time += facts.steps.budgeted(step) ? sign * tasks.graph.duration(task) : 0;
    usage.tasks += facts.steps.budgeted(step) ? sign : 0;
    tasks.graph.set_kind(task, activity);
  }
}

Task TaskBuilder::add_collective(simulate::Resource& resource, CollectiveEvent event, Activity activity,
                                 Nanoseconds start, Nanoseconds end, Index step, Nanoseconds gap) {
  const Index at = meetings_.find(key_of(event));
  const StringId own_name = event.on_device ? activity.kernel : name_of(facts.calls.event(event.index).name);
  const std::string_view kind = at == kNone || collectives.calls[at].kind == "unknown"
                                    ? collective_kind(tasks.names[own_name])
                                    : collectives.calls[at].kind;
  activity.line = Line::Communication;
  if (kind == "send_recv" && at != kNone) activity.marks |= mark::kMessage;
  activity.name = kind.empty() ? own_name : tasks.names.intern(kind);
  const Task arrival =
      tasks.graph.add(resource, id_of({.marks = mark::kMarker | (activity.marks & mark::kOnDevice)}), 0, gap);
  const Task transfer = add(resource, id_of(activity), end - start, step);
  if (at != kNone) tasks.meetings[at] = {arrival, transfer, start - facts.calls.start()};
  return arrival;
}

}  // namespace eaves::analysis
