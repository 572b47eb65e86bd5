#include "duel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "eaves/base/statistics.h"

namespace eaves::tune {
namespace {

constexpr std::size_t kFewestRounds = 4;
constexpr std::size_t kMostDuelRounds = 12;
/// One pair is enough to show a challenger that takes this many times as long.
constexpr double kFarSlower = 2.5;

}  // namespace

Duel duel(const Choice& incumbent, const Choice& challenger, const Bench& bench, Nanoseconds until,
          Nanoseconds patience) {
  Duel result;
  std::vector<double> gains;
  while (gains.size() < kMostDuelRounds && bench.time_left() > until) {
    std::array<double, 2> steps{};
    // Each round starts with the side that ended the last, so a drift cancels and half of the switches are spared.
    for (const std::size_t side : {gains.size() % 2, 1 - gains.size() % 2}) {
      Trial trial = bench.run_warm(side == 0 ? incumbent : challenger, std::min(patience, bench.time_left()));
      if (trial.status != Trial::Status::Ok) {
        trial.choice = side == 0 ? incumbent : challenger;
        result.failure = std::move(trial);
        return result;
      }
      result.applied.merge(trial.applied);
      steps.at(side) = static_cast<double>(trial.step.value_or(1));
    }
    gains.push_back(std::log(steps[0] / steps[1]));
    result.far_slower = std::ranges::max(gains) < -std::log(kFarSlower);
    if (result.far_slower) return result;
    if (gains.size() < 2) continue;
    const double gain = mean(gains);
    const double margin = student_margin(gains);
    result.speedup = paired_speedup(gains);
    result.won = gain > std::max(kWorthwhile, margin / student_t(static_cast<double>(gains.size() - 1)));
    if (gains.size() >= kFewestRounds && (gain - margin > 0 || gain + margin / 2 < kWorthwhile)) break;
  }
  return result;
}

}  // namespace eaves::tune
