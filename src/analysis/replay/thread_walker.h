// Turns one thread's tree of calls into a sequence of tasks.
#pragma once

#include <map>
#include <vector>

#include "host_tasks.h"
#include "main_lane.h"

namespace eaves::analysis {

struct ThreadEvents {
  Index first = 0;
  Index end = 0;
};

// `batches` has, for each call that waited for a loader's workers, the task that made its batch. Both add to `calls`.
void walk_worker(TaskBuilder& builder, Lanes& lanes, ThreadEvents thread, const std::map<Index, Moment>& batches,
                 std::vector<DeviceCall>& calls);
void walk_main(TaskBuilder& builder, Lanes& lanes, MainLane& main, ThreadEvents thread, Nanoseconds until,
               const std::map<Index, Moment>& batches, std::vector<DeviceCall>& calls);

}  // namespace eaves::analysis
