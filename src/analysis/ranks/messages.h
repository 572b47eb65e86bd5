// Matches each send with its receive.
#pragma once

#include "members.h"

namespace eaves::analysis {

// `groups` starts with a group for each send and each receive. Those that belong together become one.

/// For the calls that name their peer.
void pair_by_peer(const std::vector<RankProfile>& ranks, std::vector<Members>& groups);
/// For the rest: the two ends are the calls on different ranks that overlap and end closest together.
void pair_by_time(const std::vector<RankProfile>& ranks, const Clocks& clocks, std::vector<Members>& groups);

}  // namespace eaves::analysis
