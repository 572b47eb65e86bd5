// Puts each piece of device work in a row of StepWork.
#pragma once

#include <vector>

#include "eaves/analysis/step_work.h"
#include "facts/calls.h"
#include "facts/costs.h"
#include "facts/shape_text.h"
#include "facts/steps.h"

namespace eaves::analysis {

struct WorkRows {
  std::vector<WorkRow> rows;  ///< A row that the mean step lacks has no time.
  /// For each GPU event or, in a CPU job, each host event. kNone for communication, input and dispatch.
  std::vector<Index> of_event;
};

WorkRows split_into_rows(const Calls& calls, const Steps& steps, const Costs& costs, const ShapeTexts& shapes);

}  // namespace eaves::analysis
