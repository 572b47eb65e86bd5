// One device's allocations and releases.
#pragma once

#include <optional>
#include <vector>

#include "eaves/trace/trace.h"

namespace eaves::analysis {

/// The events are in order, with the allocated total after each.
struct Ledger {
  trace::DeviceId device = trace::kCpu;
  std::vector<const trace::MemoryEvent*> events;
  std::vector<Bytes> totals;
  /// For each allocation, the position of its release, or kNone. Without addresses, the latest of equal size is taken.
  std::vector<Index> released;
  bool absolute = false;  ///< The totals are the allocator's, and not a sum from zero.
  bool whole = false;     ///< They count blocks that are older than the recording.
  bool reserves = true;   ///< PyTorch's CPU allocator caches nothing; a mapped block gives its own size as the reserve.

  [[nodiscard]] std::optional<Bytes> reserved(Index at) const {
    return reserves && events[at]->reserved > 0 ? std::optional(events[at]->reserved) : std::nullopt;
  }
};

/// The CPU comes first. They refer to the trace.
std::vector<Ledger> ledgers_of(const trace::Trace& trace);

}  // namespace eaves::analysis
