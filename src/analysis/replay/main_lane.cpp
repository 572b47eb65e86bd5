#include "main_lane.h"

#include <algorithm>

namespace eaves::analysis {
namespace {

/// A shorter stretch is Python between two operators, whatever ended in it.
constexpr Nanoseconds kShortestWait = 150 * kMicrosecond;

/// Whether a thread that recorded nothing from `start` to `end` was waiting for `work`. A backend's thread may stamp
/// the end of its work only after it has woken the waiter.
bool was_awaited(const Completion& work, Nanoseconds start, Nanoseconds end) {
  const Nanoseconds waited = std::min(end, work.end.time) - start;
  if (waited < kShortestWait) return false;
  if (!work.is_needed)
    return work.end.time <= end && static_cast<double>(end - work.end.time) <= work.slack * static_cast<double>(waited);
  return work.end.time - end <= waited / 2 && end - work.end.time <= std::max(waited, kMillisecond);
}

}  // namespace

MainLane::MainLane(TaskBuilder& builder, Lanes& lanes, std::vector<Completion> completions,
                   std::vector<Nanoseconds> pauses)
    : lanes_(lanes),
      lane_(lanes.open(true)),
      others_(lanes.busy()),
      completions_(std::move(completions)),
      pauses_(std::move(pauses)) {
  std::ranges::sort(completions_, {}, [](const Completion& work) { return work.end.time; });
  for (const StepWindow& window : builder.facts.steps.windows()) {
    pauses_.push_back(window.start);
    deadlines_.push_back(window.end);
  }
  for (const Segment& phase : builder.facts.phases.timeline()) {
    if (phase.phase == Phase::Optimizer && !completions_.empty()) deadlines_.push_back(phase.start);
  }
  std::ranges::sort(deadlines_);
  pauses_.insert(pauses_.end(), deadlines_.begin(), deadlines_.end());
  for (const Lanes::Interval& other : others_) pauses_.push_back(other.start);
  std::ranges::sort(pauses_);
}

void MainLane::run(Nanoseconds start, Nanoseconds end, Index activity) {
  for (; next_pause_ < pauses_.size() && pauses_[next_pause_] <= end; ++next_pause_) {
    const Nanoseconds time = pauses_[next_pause_];
    if (time <= start) continue;
    lanes_.run(lane_, std::exchange(start, time), time, activity);
    lanes_.pause(lane_);
    if (std::ranges::binary_search(deadlines_, time)) collect_needed();
  }
  if (start < end) lanes_.run(lane_, start, end, activity);
}

void MainLane::collect_needed() {
  for (; next_needed_ < completions_.size() && completions_[next_needed_].end.time <= lane_.now; ++next_needed_) {
    if (completions_[next_needed_].is_needed) lane_.awaited.push_back(completions_[next_needed_].end);
  }
}

void MainLane::find_awake(Nanoseconds start, Nanoseconds end,
                          const std::function<void(Nanoseconds, Nanoseconds)>& awake) {
  while (next_completion_ < completions_.size() && completions_[next_completion_].end.time <= start) ++next_completion_;
  // Whatever ended before the last thing that was awaited was awaited too.
  std::size_t last = next_completion_;
  for (std::size_t at = last; at < completions_.size() && completions_[at].end.time - end <= end - start; ++at) {
    if (completions_[at].start < end && was_awaited(completions_[at], start, end)) last = at + 1;
  }
  if (last > next_completion_ && lane_.now == start) {
    for (; next_completion_ < last; ++next_completion_) {
      const Moment done = completions_[next_completion_].end;
      start = std::min(done.time, end - 1);
      lanes_.block(lane_, done, start);
    }
  }
  between_other_lanes(start, end, awake);
}

void MainLane::between_other_lanes(Nanoseconds start, Nanoseconds end,
                                   const std::function<void(Nanoseconds, Nanoseconds)>& awake) {
  for (; next_other_ < others_.size() && others_[next_other_].start < end; ++next_other_) {
    const Lanes::Interval& other = others_[next_other_];
    if (other.start > start) awake(start, other.start);
    start = std::max(start, other.end);
    if (start >= end) return;
  }
  if (start < end) awake(start, end);
}

}  // namespace eaves::analysis
