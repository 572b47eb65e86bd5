// The tasks of the host's threads, of the backend's threads that run collectives, and of a prefetching loader.
#pragma once

#include <vector>

#include "lanes.h"

namespace eaves::analysis {

/// A runtime call that queues device work or waits for it.
struct DeviceCall {
  Index event = kNone;  ///< The outermost; the events up to `end` lie beneath it.
  Index end = kNone;
  Moment queued;         ///< From when on its work could run.
  Task waiting = kNone;  ///< For a call that blocks: the task that spans it, wait and all.
};

struct HostTasks {
  std::vector<DeviceCall> device_calls;  ///< By event.
  Nanoseconds end = 0;                   ///< Of the last thing that the host recorded.
  /// Markers for the ends of GPU events at which the main thread woke, which the device's tasks have yet to set.
  std::vector<std::pair<Index, Task>> awaited_work;

  std::vector<Index> launches;  ///< For each GPU event, its position in `device_calls`, or kNone.

  [[nodiscard]] const DeviceCall* launch_of(Index event) const {
    return launches[event] == kNone ? nullptr : &device_calls[launches[event]];
  }
};

/// Leaves `lanes` connected.
HostTasks add_host_tasks(TaskBuilder& builder, Lanes& lanes);

}  // namespace eaves::analysis
