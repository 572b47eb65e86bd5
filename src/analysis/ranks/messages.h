// Matches each send with its receive.
#pragma once

#include "members.h"

namespace eaves::analysis {

/// `groups` has a group of its own for each send and each receive. Those that belong together become one.
void pair_messages(const std::vector<RankProfile>& ranks, const Clocks& clocks, std::vector<Members>& groups);

}  // namespace eaves::analysis
