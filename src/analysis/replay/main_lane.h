// The main thread's time outside operators is its own only when nothing else explains it.
#pragma once

#include <functional>
#include <vector>

#include "lanes.h"

namespace eaves::analysis {

/// Work that runs beside the host's threads, and that the main thread may wait for with no call to show it.
struct Completion {
  Nanoseconds start = 0;
  Moment end;
  bool is_needed = false;  ///< By the optimizer or the step's end, if nothing was seen to wait for it sooner.
  double slack = 0.2;      ///< Otherwise: how long after its end a waiter may go on, as a share of the wait.
};

class MainLane {
 public:
  /// The other lanes must be closed. The lane pauses at each of `pauses`, and where another lane wakes.
  MainLane(TaskBuilder& builder, Lanes& lanes, std::vector<Completion> completions, std::vector<Nanoseconds> pauses);

  Lane& lane() { return lane_; }
  /// Work that the thread surely did.
  void run(Nanoseconds start, Nanoseconds end, Index activity);
  /// A stretch in which it may have slept. `awake` is given the parts in which it did not.
  void find_awake(Nanoseconds start, Nanoseconds end, const std::function<void(Nanoseconds, Nanoseconds)>& awake);

 private:
  void between_other_lanes(Nanoseconds start, Nanoseconds end,
                           const std::function<void(Nanoseconds, Nanoseconds)>& awake);
  void collect_needed();

  Lanes& lanes_;
  Lane lane_;
  std::vector<Lanes::Interval> others_;
  std::vector<Completion> completions_;
  std::vector<Nanoseconds> pauses_;
  std::vector<Nanoseconds> deadlines_;
  std::size_t next_other_ = 0;
  std::size_t next_completion_ = 0;
  std::size_t next_needed_ = 0;
  std::size_t next_pause_ = 0;
};

}  // namespace eaves::analysis
