// Keeps one step, event by event, for the report's timeline.
#pragma once

#include "eaves/analysis/profile.h"
#include "facts/calls.h"
#include "facts/phases.h"
#include "facts/steps.h"
#include "ranks/collective_calls.h"

namespace eaves::analysis {

/// `activity` is the timeline that the budget was summed from. The job's `ranks` share a limit on spans.
StepTimeline step_timeline(const Calls& calls, const Steps& steps, const Phases& phases, const Segments& activity,
                           const RankCollectives& collectives, std::size_t ranks);

}  // namespace eaves::analysis
