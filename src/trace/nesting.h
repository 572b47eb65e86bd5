// Rebuilds each thread's call tree from intervals.
#pragma once

#include <vector>

#include "eaves/trace/trace.h"

namespace eaves::trace {

/// Kineto writes each of these almost in order, but one after the other, so merging them beats sorting their union.
struct ThreadEvents {
  Column<HostEvent> operators;
  Column<HostEvent> runtime;
};

/// All events in the order of Trace::host, with parents set and overlaps clipped. `diagnostics` counts
/// those that begin in `own`.
Column<HostEvent> nest(std::vector<ThreadEvents> threads, Diagnostics& diagnostics, int cores = 1, TimeSpan own = {});

}  // namespace eaves::trace
