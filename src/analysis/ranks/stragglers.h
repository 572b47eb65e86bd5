// Matches collectives across ranks, splits their time into waiting and transfer, and names the ranks that are late.
#pragma once

#include "eaves/analysis/profile.h"

namespace eaves::analysis {

/// Fills `collectives` and `stragglers`, each rank's `aligned_start`, and each call's `collective` and `waiting`. May
/// add warnings.
void match_collectives(Profile& profile);

}  // namespace eaves::analysis
