// The host can run only so far ahead of a stream. Then each launch waits until earlier work has finished.
#pragma once

#include <span>

#include "host_tasks.h"
#include "streams.h"

namespace eaves::analysis {

/// `tasks` has the task of each GPU event.
void limit_launch_queues(TaskBuilder& builder, const Streams& streams, const HostTasks& host,
                         std::span<const Task> tasks);

}  // namespace eaves::analysis
