// Groups host events by name and by shape, and GPU events by name.
#pragma once

#include "attribution/sources.h"
#include "eaves/analysis/profile.h"
#include "facts/costs.h"
#include "facts/shape_text.h"
#include "facts/steps.h"

namespace eaves::analysis {

/// Fills `operators` and `shapes`, and touches nothing else.
void add_operator_tables(const Calls& calls, const Steps& steps, const Sources& sources, const Costs& costs,
                         const ShapeTexts& shapes, RankProfile& rank);

std::vector<KernelRow> kernel_table(const Calls& calls, const Steps& steps);

}  // namespace eaves::analysis
