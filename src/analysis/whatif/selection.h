// Which activities the WHAT of a speed-up names.
#pragma once

#include <string_view>
#include <vector>

#include "job.h"

namespace eaves::analysis {

/// What becomes of the waits of the selected work.
enum class WaitRule : std::uint8_t {
  Stay,
  GoWithTheWork,  ///< If it is removed, so are its synchronizations and collectives.
  Shrink,         ///< The waits themselves are what is scaled.
};

struct Selection {
  std::vector<Index> activities;  ///< Positions in Effects.
  WaitRule waits = WaitRule::Stay;
};

/// Throws UsageError if `what` is neither a known name nor a pattern.
void check_what(std::string_view what);

/// `removes` says that the work would go altogether. Throws UsageError if a pattern or a rank matches nothing.
Selection select(const Job& job, std::string_view what, bool removes);

}  // namespace eaves::analysis
