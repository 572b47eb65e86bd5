// What the steps of recovering a rank's tasks share: the graph so far, and the activities of its events.
#pragma once

#include <array>
#include <unordered_map>

#include "attribution/attribution.h"
#include "attribution/work_rows.h"
#include "ranks/collective_calls.h"
#include "tasks.h"

namespace eaves::analysis {

class TaskBuilder {
 public:
  TaskBuilder(const Attribution& known, const WorkRows& work, const RankCollectives& found);

  const Attribution& facts;
  const WorkRows& rows;
  const RankCollectives& collectives;
  RankTasks tasks;

  /// What `event`, which may be kNone, works for. The caller sets the line and the name.
  Activity context_of(Index event);
  /// The same for Python that runs inside `event` on the main thread.
  Activity context_at(Index event, Nanoseconds time);
  /// The node of the innermost range around `event`.
  Index range_around(Index event) { return call_of(enclosing_range(facts.calls.event(event))); }
  StringId name_of(StringId in_trace);
  StringId name_of_row(Index row) const { return row_names_[row]; }
  Index id_of(const Activity& activity);

  /// `step` is the one that the task counts in, or kNone.
  Task add(simulate::Resource& resource, Index activity, Nanoseconds duration, Index step, Nanoseconds gap = 0);
  void lengthen(Task task, Nanoseconds by, Index step);
  /// Takes out of a task the time in which it only waited.
  void remove_wait(Task task, Nanoseconds waited, Index step);
  void reassign(Task task, Index activity, Index step);
  Task add_marker() { return tasks.graph.add(RankTasks::kMarkerActivity); }

  /// Adds a collective's two tasks, and returns the first. `activity` gets the collective's line and name.
  Task add_collective(simulate::Resource& resource, CollectiveEvent event, Activity activity, Nanoseconds start,
                      Nanoseconds end, Index step, Nanoseconds gap = 0);

 private:
  struct Hash {
    std::size_t operator()(const Activity& activity) const;
  };
  struct KnownCall {
    Index event = kNone;
    Index node = kNone;
  };

  Index call_of(Index event, int depth = 0);
  Index enclosing_range(const trace::HostEvent& event) const;

  IndexMap meetings_;
  std::unordered_map<Activity, Index, Hash> activities_;
  IndexMap calls_;
  std::array<KnownCall, 256> recent_calls_;
  std::vector<StringId> names_;
  std::vector<StringId> row_names_;
};

}  // namespace eaves::analysis
