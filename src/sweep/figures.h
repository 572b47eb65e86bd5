// From a job's profile to its one point on a trajectory.
#pragma once

#include <optional>

#include "eaves/analysis/profile.h"
#include "eaves/hardware/machine.h"
#include "eaves/sweep/point.h"

namespace eaves::sweep {

/// `machine` gives a CPU job its roofs, for the threads of all its ranks. `threads` is a rank's, for a trace that does
/// not say. Ranks that have no trace are taken to do the same work as those that have. Throws Error if no time passed.
StepFigures figures_of(const analysis::Profile& profile, const std::optional<Machine>& machine,
                       std::optional<int> threads, int nodes = 1);

}  // namespace eaves::sweep
