// Where on the timeline a finding shows best.
#pragma once

#include <string_view>

#include "whatif/shifts.h"

namespace eaves::analysis {

/// The longest task in the timeline's step that a change shortens, or that it frees from a wait. `recorded` is the
/// playback with no change.
std::optional<Focus> focus_on_change(const Job& job, const Playback& recorded, const Shifts& shifts);

/// The longest span of that name.
std::optional<Focus> focus_on_name(const RankProfile& rank, std::string_view name);

}  // namespace eaves::analysis
