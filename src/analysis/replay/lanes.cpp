#include "lanes.h"

#include <algorithm>
#include <numeric>

namespace eaves::analysis {

Lanes::Lanes(TaskBuilder& builder) : builder_(builder), stops_{{{builder.facts.calls.start(), RankTasks::kOrigin}}} {}

Lane Lanes::open(bool main) {
  if (main) return {.resource = {RankTasks::kOrigin}, .now = builder_.facts.calls.start()};
  return {.id = count_++};
}

void Lanes::close(const Lane& lane) {
  if (lane.resource.last == kNone) return;
  // A lane that is blocked has moved on from the end of its last task.
  if (lane.awaited.empty()) stops_.push_back({{lane.now, lane.resource.last}, lane.id});
  if (lane.id != 0) busy_.back().end = lane.now;
}

void Lanes::run(Lane& lane, Nanoseconds start, Nanoseconds end, Index activity) {
  const Index step = builder_.facts.steps.at(std::midpoint(start, end));
  const bool slept = start > lane.now;
  if (slept) close(lane);
  if (!slept && activity == lane.open && lane.awaited.empty()) {
    builder_.lengthen(lane.resource.last, end - start, step);
  } else {
    const Task task = builder_.add(lane.resource, activity, end - start, step);
    for (const Moment& on : lane.awaited)
      builder_.tasks.graph.wait(task, on.task, std::min<Nanoseconds>(0, start - on.time));
    lane.awaited.clear();
    if (slept) wakes_.push_back({{start, task}, lane.now, lane.id, lane.id == 0});
    if (slept && lane.id != 0) busy_.push_back({start, end, activity});
  }
  lane.open = activity;
  lane.now = end;
}

void Lanes::block(Lane& lane, Moment on, Nanoseconds resumes) {
  pause(lane);
  lane.awaited.push_back(on);
  if (on.time <= resumes) stops_.push_back({on, lane.id});
  lane.now = std::max(lane.now, resumes);
}

Moment Lanes::pause(Lane& lane) {
  lane.open = kNone;
  const Moment moment{lane.now, lane.resource.last};
  if (lane.awaited.empty()) stops_.push_back({moment, lane.id});
  return moment;
}

std::vector<Lanes::Interval> Lanes::busy() const {
  std::vector<Interval> sorted = busy_;
  std::ranges::sort(sorted, {}, &Interval::start);
  return sorted;
}

void Lanes::connect() {
  std::ranges::stable_sort(stops_, {}, [](const Stop& stop) { return stop.moment.time; });
  busy_ = busy();
  std::vector<Task> joined_by(count_, kNone);
  for (const Wake& each : wakes_) wake(each, joined_by);
}

/// The main thread also joins every other thread that finished while it slept.
void Lanes::wake(const Wake& wake, std::vector<Task>& joined_by) {
  const auto [time, task] = wake.moment;
  auto stop = std::ranges::upper_bound(stops_, time, {}, [](const Stop& each) { return each.moment.time; });
  bool woken = false;
  while (stop != stops_.begin() && (!woken || (wake.joins && stop[-1].moment.time > wake.asleep_since))) {
    --stop;
    // Work of no length ends as it starts, and can have woken nothing at that instant.
    const bool too_late = stop->moment.time == time && stop->lane != 0 && wake.lane != 0 &&
                          builder_.tasks.graph.duration(stop->moment.task) == 0;
    if (too_late || (stop->lane == wake.lane && stop->moment.task >= task)) continue;
    if (std::exchange(joined_by[stop->lane], task) == task) continue;
    wait_after(task, stop->moment, std::exchange(woken, true) ? stop->moment.time : time);
  }
}

/// A thread that wakes long after anything finished was released from within the work that was running then.
void Lanes::wait_after(Task task, Moment stop, Nanoseconds time) {
  constexpr std::ptrdiff_t kMostTries = 64;
  simulate::Graph& graph = builder_.tasks.graph;
  if (time - stop.time > kLongestBrief / 2) {
    const auto after = std::ranges::lower_bound(busy_, time, {}, &Interval::start);
    for (auto running = after; running != busy_.begin() && after - running < kMostTries;) {
      --running;
      if (running->end < time || running->activity == RankTasks::kMarkerActivity) continue;
      simulate::Resource beside{stop.task};
      stop = {time, graph.add(beside, running->activity, time - stop.time)};
      break;
    }
  }
  graph.wait(task, stop.task, time - stop.time);
}

void Lanes::anchor(Task task, Nanoseconds time, Nanoseconds delay) {
  const auto after = std::ranges::upper_bound(stops_, time, {}, [](const Stop& each) { return each.moment.time; });
  const Moment& latest = after == stops_.begin() ? after->moment : after[-1].moment;
  builder_.tasks.graph.wait(task, latest.task, time - latest.time + delay);
}

}  // namespace eaves::analysis
