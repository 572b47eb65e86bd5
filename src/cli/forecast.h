// Continuing a sweep over nodes with the planner's estimates.
#pragma once

#include <vector>

#include "command.h"
#include "eaves/sweep/sweep.h"

namespace eaves::cli {

/// The node counts of --forecast, rising. Throws UsageError, before anything has run, if the flags make no sense.
std::vector<int> forecast_nodes(const Invocation& invocation);

/// What cannot be forecast gets a warning.
void add_forecasts(const Invocation& invocation, const std::vector<int>& nodes, sweep::Sweep& sweep);

}  // namespace eaves::cli
