// One rank's collectives: its communication kernels or, in a CPU job, the backend's ranges.
#pragma once

#include <vector>

#include "budget/segments.h"
#include "eaves/analysis/collectives.h"
#include "facts/calls.h"
#include "facts/steps.h"

namespace eaves::analysis {

struct CollectiveEvent {
  Index index = kNone;  ///< In the trace's GPU or host events.
  bool on_device = false;
};

/// Both are in the order of launch, which is the same on every rank of a group, with the selected calls first.
struct RankCollectives {
  std::vector<CollectiveCall> calls;
  std::vector<CollectiveEvent> events;
  std::vector<Segment> context;  ///< When those ran that belong to another part of the recording.
  IndexMap callers;              ///< For the host events of a backend's own threads, the calls that asked for them.
};

/// The calls lack what follows from the budget.
RankCollectives collective_calls(const Calls& calls, const Steps& steps);

/// The calls with their `lead_up` and `exposed`.
std::vector<CollectiveCall> place_in_budget(const Calls& calls, const Steps& steps, RankCollectives collectives,
                                            const Segments& timeline);

/// Whether a host event is a collective itself, and not just the launch of one.
inline bool is_host_collective(const Calls& calls, Index event) {
  if (calls.runs_graphs()) return calls[event].role == Role::Collective && calls.trace().gpu.empty();
  return calls[event].role == Role::CollectiveLabel && !calls.name(event).substr(1).starts_with("ccl:");
}

}  // namespace eaves::analysis
