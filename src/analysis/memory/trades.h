// What the usual ways to save memory would do to a recording's peak.
#pragma once

#include <span>
#include <vector>

#include "attribution/attribution.h"
#include "eaves/analysis/memory.h"
#include "ledger.h"

namespace eaves::analysis {

/// Sets `saved_for_backward` and `trades`, unless the job has no backward pass. The peak is the highest total among the
/// `selected` events.
void trade_memory(const Attribution& facts, const Ledger& ledger, std::span<const Index> selected,
                  DeviceMemory& memory);

}  // namespace eaves::analysis
