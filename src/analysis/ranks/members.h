// The ranks' parts in one collective, and the clock on which they are compared.
#pragma once

#include <vector>

#include "eaves/analysis/profile.h"

namespace eaves::analysis {

/// Two GPUs' clocks in one machine, as the profiler maps them, agree to about this.
inline constexpr Nanoseconds kClockSlack = 20 * kMicrosecond;

struct Member {
  std::size_t rank;  // Its position in Profile::ranks.
  CollectiveCall* call;
};
using Members = std::vector<Member>;

/// Puts all ranks on the first one's clock.
class Clocks {
 public:
  /// A collective ends on all its ranks at about the same moment, so a steady difference between ends is the clocks'.
  Clocks(const std::vector<RankProfile>& ranks, const std::vector<Members>& groups);

  [[nodiscard]] double offset(std::size_t rank) const { return offsets_[rank]; }

  // Relative to the first rank's recording, so that a double holds them to the nanosecond.
  [[nodiscard]] double start(const Member& member) const {
    return static_cast<double>(member.call->start) + offsets_[member.rank];
  }
  [[nodiscard]] double arrival(const Member& member) const {
    return start(member) - static_cast<double>(member.call->head_start);
  }
  [[nodiscard]] double end(const Member& member) const {
    return start(member) + static_cast<double>(member.call->duration);
  }

 private:
  std::vector<double> offsets_;
};

}  // namespace eaves::analysis
