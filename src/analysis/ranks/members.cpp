#include "members.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "eaves/base/statistics.h"

namespace eaves::analysis {

Clocks::Clocks(const std::vector<RankProfile>& ranks, const std::vector<Members>& groups) {
  for (const RankProfile& rank : ranks) offsets_.push_back(static_cast<double>(rank.origin - ranks.front().origin));
  std::vector<std::vector<std::pair<Member, Member>>> shared(ranks.size());
  for (const Members& group : groups) {
    for (const Member& member : std::span(group).subspan(1)) shared[member.rank].emplace_back(member, group.front());
  }
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    std::vector<double> differences;
    for (const auto& [own, reference] : shared[rank]) {
      // A rank may wait for a message long after it has come.
      if (!own.call->peer) differences.push_back(end(own) - end(reference));
    }
    if (differences.empty()) continue;
    const double skew = low_median(differences);
    for (double& difference : differences) difference = std::abs(difference - skew);
    if (std::abs(skew) <= 3 * low_median(differences) + kClockSlack) continue;
    // A busy CPU can end a few calls late by about as much. Taking that for skew would part calls that overlap.
    const auto all_overlap = [&](double shift) {
      return std::ranges::all_of(shared[rank], [&](const auto& pair) {
        return end(pair.first) - shift + kClockSlack >= arrival(pair.second) &&
               end(pair.second) + kClockSlack >= arrival(pair.first) - shift;
      });
    };
    if (all_overlap(skew) || !all_overlap(0)) offsets_[rank] -= skew;
  }
}

}  // namespace eaves::analysis
