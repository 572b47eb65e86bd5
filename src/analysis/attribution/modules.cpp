#include "modules.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace eaves::analysis {

using trace::HostEvent;
using trace::Range;

Modules::Modules(const Calls& calls) : calls_(calls) {
  nest_frames();
  if (!empty()) assign_events();
}

void Modules::nest_frames() {
  const Column<Range>& ranges = calls_.trace().modules;
  frames_.resize(ranges.size());
  std::vector<Index> open;
  for (Index index = 0; index < ranges.size(); ++index) {
    const Range& range = ranges[index];
    while (!open.empty() && (ranges[open.back()].thread != range.thread || ranges[open.back()].end <= range.start)) {
      open.pop_back();
    }
    frames_[index].parent = open.empty() ? kNone : open.back();
    open.push_back(index);
  }
  // A module's place comes from its first forward call, since a backward pass may lack the modules around it.
  std::vector<Index> order(ranges.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Index index) { return ranges[index].start; });
  std::vector<bool> in_backward(ranges.size());
  for (Index index = 0; index < ranges.size(); ++index) {
    const Index around = calls_.event_at(ranges[index].thread, ranges[index].start);
    const Index parent = frames_[index].parent;
    in_backward[index] = (around != kNone && calls_[around].in_backward) || (parent != kNone && in_backward[parent]);
  }
  std::ranges::stable_partition(order, [&](Index index) { return !in_backward[index]; });
  IndexMap by_name;
  for (const Index index : order) {
    Frame& frame = frames_[index];
    Index& module = by_name[ranges[index].name];
    if (module == kNone) {
      module = static_cast<Index>(nodes_.size());
      nodes_.push_back({ranges[index].name, frame.parent == kNone ? kNone : frames_[frame.parent].module});
    }
    frame.module = module;
  }
}

Index Modules::frame_at(trace::ThreadId thread, Nanoseconds time) const {
  const Column<Range>& ranges = calls_.trace().modules;
  const auto* after = std::ranges::partition_point(
      ranges, [&](const Range& range) { return std::tie(range.thread, range.start) <= std::tie(thread, time); });
  if (after == ranges.begin() || after[-1].thread != thread) return kNone;
  auto frame = static_cast<Index>(after - ranges.begin() - 1);
  while (frame != kNone && ranges[frame].end <= time) frame = frames_[frame].parent;
  return frame;
}

Index Modules::at(trace::ThreadId thread, Nanoseconds time) const {
  const Index frame = frame_at(thread, time);
  return frame == kNone ? kNone : frames_[frame].module;
}

void Modules::assign_events() {
  of_event_.assign(calls_.size(), kNone);
  const auto links = calls_.backward_links();
  auto link = links.begin();
  Index latest = kNone;  // The module of the latest backward node.
  for (Index index = 0; index < calls_.size(); ++index) {
    const HostEvent& event = calls_.event(index);
    const bool inside_backward = event.parent != kNone && calls_[event.parent].in_backward;
    Index& module = of_event_[index];
    if (link != links.end() && link->node == index) {
      const HostEvent& forward = calls_.event((link++)->forward);
      module = latest = calls_[index].data_parallel ? kNone : at(forward.thread, forward.start);
    } else if (calls_[index].data_parallel) {
      module = kNone;
    } else if (calls_.info(index).accumulates_gradient &&
               !(inside_backward && calls_.info(event.parent).accumulates_gradient)) {
      module = latest;  // It has no forward call, but the engine runs it as soon as its gradient is ready.
    } else if (const Index frame = frame_at(event.thread, event.start); !inside_backward) {
      module = frame == kNone ? kNone : frames_[frame].module;
      if (is_backward_node(event)) latest = kNone;
    } else {
      const bool recomputed = frame != kNone && calls_.trace().modules[frame].start >= calls_.event(event.parent).start;
      module = recomputed ? frames_[frame].module : of_event_[event.parent];
    }
  }
}

std::vector<ModuleRow> Modules::table(const Steps& steps, const Phases& phases) const {
  std::vector<ModuleRow> rows(nodes_.size());
  const Column<Range>& ranges = calls_.trace().modules;
  for (Index index = 0; index < ranges.size(); ++index) {
    const Range& range = ranges[index];
    const Frame& frame = frames_[index];
    const Nanoseconds root_time = frame.parent == kNone ? range.start : ranges[frame.parent].start;
    if (!steps.selected(steps.at(range.start)) || phases.at(range.start) == Phase::Backward) continue;
    ++rows[frame.module].calls;
    rows[frame.module].self.cpu += range.end - range.start;
    if (frame.parent != kNone && steps.selected(steps.at(root_time)) && phases.at(root_time) != Phase::Backward) {
      rows[frames_[frame.parent].module].self.cpu -= std::min(range.end, ranges[frame.parent].end) - range.start;
    }
  }
  for (Index index = 0; index < of_event_.size(); ++index) {
    const HostEvent& event = calls_.event(index);
    if (!steps.selected(steps.at(event.start))) continue;
    // FSDP's hooks run inside a module's forward call.
    if (calls_[index].data_parallel && phases.at(event.start) != Phase::Backward) {
      if (const Index module = at(event.thread, event.start); module != kNone)
        rows[module].self.cpu -= calls_.self(index).cpu;
    }
    if (of_event_[index] == kNone) continue;
    ModuleRow& row = rows[of_event_[index]];
    if (calls_[index].in_backward) {
      row.self_backward += calls_.self(index);
    } else {
      row.self.gpu += calls_.self(index).gpu;
    }
  }

  std::vector<std::vector<Index>> children(nodes_.size());
  std::vector<Index> pending;  // Both are filled last to first, so that popping gives the order of first call.
  for (auto module = static_cast<Index>(nodes_.size()); module-- > 0;) {
    ModuleRow& row = rows[module];
    row.name = name(module);
    row.total += row.self;
    row.backward += row.self_backward;
    const Index parent = nodes_[module].parent;
    (parent == kNone ? pending : children[parent]).push_back(module);
    if (parent == kNone) continue;
    row.parent = name(parent);
    rows[parent].total += row.total;
    rows[parent].backward += row.backward;
  }
  std::vector<ModuleRow> ordered;
  while (!pending.empty()) {
    const Index module = pending.back();
    pending.pop_back();
    for (const Index child : children[module]) {
      rows[child].depth = rows[module].depth + 1;
      pending.push_back(child);
    }
    ordered.push_back(std::move(rows[module]));
  }
  return ordered;
}

}  // namespace eaves::analysis
