// What the plan that a job trained under had predicted.
#pragma once

#include "eaves/base/units.h"

namespace eaves::trace {

struct PlannedStep {
  Nanoseconds time = 0;
  Bytes tensor_bytes = 0;  ///< On the fullest rank.
};

}  // namespace eaves::trace
