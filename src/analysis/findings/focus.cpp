#include "focus.h"

namespace eaves::analysis {

std::optional<Focus> focus_on_change(const Job& job, const Playback& recorded, const Shifts& shifts) {
  std::optional<Focus> longest;
  const simulate::Graph& graph = job.graph();
  for (const JobRank& rank : job.ranks()) {
    if (!rank.profile->timeline) continue;
    const StepTimeline& timeline = *rank.profile->timeline;
    const Nanoseconds origin = recorded.schedule.end(rank.first_task + RankTasks::kOrigin);
    const Task end = &rank == &job.ranks().back() ? graph.size() : (&rank)[1].first_task;
    for (Task task = rank.first_task + 1; task < end; ++task) {
      const Shift& shift = shifts.of_activities[graph.kind(task)];
      if (shift.scale.likely >= 1 && shift.extra.likely >= 0 && shift.waits) continue;
      const Nanoseconds stop = recorded.schedule.end(task) - origin;
      // A wait is no part of its task, which follows the one before it on its thread.
      const Nanoseconds waited = shift.waits ? 0 : recorded.schedule.end(task) - recorded.schedule.end(task - 1);
      const Nanoseconds duration = std::max(graph.duration(task), waited);
      const bool shown = stop - duration >= timeline.start && stop <= timeline.start + timeline.duration;
      if (shown && duration > longest.value_or(Focus()).duration)
        longest = {rank.profile->aligned_start + stop - duration, duration};
    }
  }
  return longest;
}

std::optional<Focus> focus_on_name(const RankProfile& rank, std::string_view name) {
  std::optional<Focus> longest;
  if (!rank.timeline) return longest;
  for (const TimelineTrack& track : rank.timeline->tracks) {
    for (const TimelineSpan& span : track.spans) {
      if (span.duration > longest.value_or(Focus()).duration && rank.timeline->names[span.name] == name)
        longest = {rank.aligned_start + rank.timeline->start + span.start, span.duration};
    }
  }
  return longest;
}

}  // namespace eaves::analysis
