// Finds the forward work that activation checkpointing ran again during the backward pass.
#pragma once

#include <vector>

#include "facts/calls.h"
#include "facts/costs.h"

namespace eaves::analysis {

/// For each event, whether it is known to be recomputation. The calls beneath such an event may not say so themselves.
std::vector<bool> find_recomputation(const Calls& calls, const Costs& costs);

}  // namespace eaves::analysis
