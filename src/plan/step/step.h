// The one evaluator of a layout's step.
#pragma once

#include "block_cost.h"

namespace eaves::plan {

/// Deals the blocks to stages, and plays the pipeline. `work` is at the layout's micro-batch.
Prediction predict(const Pricing& pricing, Links& links, const JobLayout& layout, const PricedWork& work);

/// By formulas for equal stages, and far quicker. It only decides which layouts are worth predicting.
struct RoughCost {
  double seconds = 0;
  double tensor_bytes = 0;
};
RoughCost rough_cost(const Pricing& pricing, Links& links, const JobLayout& layout, const PricedWork& work);

}  // namespace eaves::plan
