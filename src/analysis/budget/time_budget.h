// Sums a rank's timelines into its steps, its mean step and its GPUs' totals.
#pragma once

#include "eaves/analysis/profile.h"
#include "facts/calls.h"
#include "facts/phases.h"
#include "facts/steps.h"

namespace eaves::analysis {

/// Fills `steps`, `mean_step`, `overhead` and `gpus`. Returns the timeline of the device that the budget is of.
Segments add_time_budget(const Calls& calls, const Steps& steps, const Phases& phases, RankProfile& rank);

void set_spreads(std::span<const Step> steps, MeanStep& mean);

}  // namespace eaves::analysis
