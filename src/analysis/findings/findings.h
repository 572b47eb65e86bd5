// Turns a profile into a ranked list of what to fix. The detectors of evidence.h measure, the replay prices each
// change, and wording.h explains.
#pragma once

#include "eaves/analysis/profile.h"
#include "whatif/predictor.h"

namespace eaves::analysis {

/// Fills `findings`, `total_gain` and `memory_trades`.
void add_findings(const Predictor& predictor, int threads, Profile& profile);

}  // namespace eaves::analysis
