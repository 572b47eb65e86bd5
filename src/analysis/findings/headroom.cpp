// Detects the operators that are furthest below their roofs. No change is known to close that distance, so it is no
// gain.
#include <map>
#include <tuple>

#include "evidence.h"

namespace eaves::analysis {
namespace {

// Assumed: well-tuned kernels reach about this share of a roof, so an operator stands out only below it.
constexpr double kAttainable = 0.8;
constexpr std::size_t kMostOperators = 3;

struct Shortfall {
  SlowOperator slow;
  double excess = 0;
  double worst_excess = 0;
  EnumArray<Limit, double, 4> by_limit;
};

std::map<std::string_view, Shortfall> shortfalls_of(const Profile& profile) {
  std::map<std::string_view, Shortfall> shortfalls;
  const double weight = 1 / static_cast<double>(profile.ranks.size());
  for (const RankProfile& rank : profile.ranks) {
    for (const RooflinePoint& point : rank.roofline.points) {
      if (!point.bound) continue;
      const double time = weight * static_cast<double>(point.time);
      const double bound = weight * static_cast<double>(*point.bound);
      const double excess = std::max(0.0, time - bound / kAttainable);
      Shortfall& shortfall = shortfalls[point.name];
      shortfall.slow.time += time;
      shortfall.slow.bound += std::min(bound, time);
      shortfall.slow.calls += weight * point.calls;
      shortfall.excess += excess;
      shortfall.by_limit[point.limit] += excess;
      if (excess > shortfall.worst_excess)
        std::tie(shortfall.slow.worst, shortfall.worst_excess) = std::pair(&point, excess);
    }
  }
  return shortfalls;
}

}  // namespace

void detect_headroom(const JobStep& step, std::vector<Problem>& problems) {
  std::vector<SlowOperator> slowest;
  for (const auto& entry : shortfalls_of(step.profile)) {
    const Shortfall& shortfall = entry.second;
    if (shortfall.slow.worst == nullptr || !step.is_worth(shortfall.excess)) continue;
    slowest.emplace_back(shortfall.slow).limit = std::ranges::max(
        {Limit::Compute, Limit::Memory, Limit::Overhead}, {}, [&](Limit limit) { return shortfall.by_limit[limit]; });
  }
  std::ranges::stable_sort(slowest, std::greater(), [](const SlowOperator& slow) { return slow.time - slow.bound; });
  slowest.resize(std::min(slowest.size(), kMostOperators));
  const std::vector<OperatorRow>& rows = step.first().operators;
  for (const SlowOperator& slow : slowest) {
    const auto row = std::ranges::find(rows, slow.worst->name, &OperatorRow::name);
    problems.push_back(
        {.kind = FindingKind::BelowRoof, .evidence = slow, .source = row == rows.end() ? "" : row->source});
  }
}

}  // namespace eaves::analysis
