// A step as tasks on resources, with dependencies between them. A trace and a plan both become one of these.
#pragma once

#include <cstdint>

#include "eaves/base/column.h"
#include "eaves/base/index_map.h"
#include "eaves/base/units.h"

namespace eaves::simulate {

/// Tasks are numbered from 0 as they are added.
using Task = Index;

/// A thread, a stream or a link. It runs its tasks one at a time, in the order in which they were added.
struct Resource {
  Task last = kNone;
};

/// Tasks may be added in any order, and may wait for later ones. `kind` is the caller's own number: tasks of one kind
/// change together when the graph is played.
class Graph {
 public:
  /// A task on no resource, such as the meeting point of a collective.
  Task add(Index kind, Nanoseconds duration = 0);
  /// It starts no sooner than `gap` after the resource's previous task ends. A gap is at most two seconds either way.
  Task add(Resource& resource, Index kind, Nanoseconds duration, Nanoseconds gap = 0);
  /// `task` starts no sooner than `lag` after `on` ends. A negative lag lets the two overlap.
  void wait(Task task, Task on, Nanoseconds lag = 0) { waits_.push_back({task, on, lag}); }

  /// Moves in the tasks of `other`, and adds `first_kind` to their kinds. Returns the new number of its first task.
  Task append(Graph other, Index first_kind);

  [[nodiscard]] Index size() const { return static_cast<Index>(durations_.size()); }
  [[nodiscard]] Index kind(Task task) const { return tasks_[task].kind; }
  [[nodiscard]] Nanoseconds duration(Task task) const { return durations_[task]; }
  void set_kind(Task task, Index kind) { tasks_[task].kind = kind; }
  void set_duration(Task task, Nanoseconds duration) { durations_[task] = duration; }

 private:
  friend class Simulator;
  friend class Schedule;

  struct Row {
    Index kind = 0;
    Task previous = kNone;
    std::int32_t gap = 0;
  };
  struct Wait {
    Task task = kNone;
    Task on = kNone;
    Nanoseconds lag = 0;
  };

  Column<Row> tasks_;
  Column<Nanoseconds> durations_;
  Column<Wait> waits_;
};

}  // namespace eaves::simulate
