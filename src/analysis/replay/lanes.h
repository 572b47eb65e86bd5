// The host's threads as resources. A thread's sleep is never a task: what follows it waits for whatever woke it.
#pragma once

#include <limits>
#include <vector>

#include "builder.h"

namespace eaves::analysis {

struct Lane {
  Index id = 0;
  simulate::Resource resource;
  Nanoseconds now = std::numeric_limits<Nanoseconds>::min();
  Index open = kNone;           ///< The last task's activity, while that task may still grow.
  std::vector<Moment> awaited;  ///< By its next task.
};

class Lanes {
 public:
  explicit Lanes(TaskBuilder& builder);

  /// The main thread's lane starts with the recording.
  Lane open(bool main);
  void close(const Lane& lane);

  /// Adds work to a lane, in order of time. If the lane was idle before it, something woke it.
  void run(Lane& lane, Nanoseconds start, Nanoseconds end, Index activity);
  /// The lane does nothing until `resumes`, because it waits for `on`.
  void block(Lane& lane, Moment on, Nanoseconds resumes);
  /// Ends the lane's current task, so that others can depend on this point.
  Moment pause(Lane& lane);

  struct Interval {
    Nanoseconds start = 0;
    Nanoseconds end = 0;
    Index activity = kNone;  ///< The first.
  };
  /// When the lanes that are closed so far were busy, by start.
  [[nodiscard]] std::vector<Interval> busy() const;

  /// Once every lane is closed: makes each wake depend on the latest thing that finished before it.
  void connect();
  /// After that: makes `task` start `delay` after `time`, as reckoned from the latest thing that finished by `time`.
  void anchor(Task task, Nanoseconds time, Nanoseconds delay = 0);

 private:
  struct Stop {
    Moment moment;
    Index lane = 0;
  };
  struct Wake {
    Moment moment;  // When the task started.
    Nanoseconds asleep_since = 0;
    Index lane = 0;
    bool joins = false;
  };

  void wake(const Wake& wake, std::vector<Task>& joined_by);
  void wait_after(Task task, Moment stop, Nanoseconds time);

  TaskBuilder& builder_;
  std::vector<Stop> stops_;
  std::vector<Wake> wakes_;
  std::vector<Interval> busy_;
  Index count_ = 1;  // Lane 0 is the main thread's.
};

}  // namespace eaves::analysis
