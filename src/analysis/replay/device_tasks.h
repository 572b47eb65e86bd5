// The tasks of the devices' streams, and the host's waits for them.
#pragma once

#include <vector>

#include "host_tasks.h"
#include "streams.h"

namespace eaves::analysis {

/// Returns the task that ends with each GPU event.
std::vector<Task> add_device_tasks(TaskBuilder& builder, const Streams& streams, const HostTasks& host);

}  // namespace eaves::analysis
