// Counts each piece of work once, however operators nest: the outermost call with a known cost stands for all that
// runs beneath it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "attribution/marks.h"
#include "calls.h"
#include "costs.h"
#include "steps.h"

namespace eaves::analysis {

/// The calls in the budgeted steps that have one cost and ran on one device.
struct WorkGroup {
  Index example = kNone;  ///< One of the calls.
  Index cost = kNone;
  trace::DeviceId device = trace::kCpu;
  std::int64_t calls = 0;
  std::int64_t recomputed_calls = 0;  ///< Forward calls that a checkpoint ran again during the backward pass.
  Nanoseconds time = 0;
  bool tf32 = false;
};

struct CountedWork {
  std::vector<WorkGroup> groups;
  std::int64_t matrix_flops = 0;  ///< Over the selected part of the trace.
  bool matrix_flops_complete = true;
  std::int64_t graph_kernels = 0;  ///< Replayed from graphs, so with no operator to give their cost.
  std::optional<double> modelled_share;
};

CountedWork count_work(const Calls& calls, const Steps& steps, const Costs& costs, const Marks& marks);

}  // namespace eaves::analysis
