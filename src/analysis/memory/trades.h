// What the usual ways to save memory would do to a recording's peak.
#pragma once

#include <span>
#include <vector>

#include "attribution/attribution.h"
#include "eaves/analysis/memory.h"
#include "ledger.h"

namespace eaves::analysis {

/// The peak is the highest total among the `selected` events. Empty for a job with no backward pass.
std::vector<TradedPeak> trade_memory(const Attribution& facts, const Ledger& ledger, std::span<const Index> selected);

}  // namespace eaves::analysis
