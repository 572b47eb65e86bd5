// What work on one stream, and each call that synchronizes, waited for on the other streams.
#pragma once

#include <vector>

#include "host_tasks.h"
#include "streams.h"

namespace eaves::analysis {

struct Dependency {
  Index waiter = kNone;
  Index on = kNone;  ///< A GPU event that had ended when the waiter went on.

  auto operator<=>(const Dependency&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// Both are sorted.
struct StreamWaits {
  std::vector<Dependency> of_gpu_events;
  std::vector<Dependency> of_device_calls;  ///< The waiter is a position in HostTasks::device_calls.
};

/// Takes them from the trace's records where it has them, and otherwise infers them from the order of the calls.
StreamWaits find_stream_waits(const Calls& calls, const Streams& streams, const HostTasks& host);

}  // namespace eaves::analysis
