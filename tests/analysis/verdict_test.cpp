#include "eaves/analysis/verdict.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <random>

namespace eaves::analysis {
namespace {

/// Each run has a speed of its own, and its steps scatter about that.
struct NoisyMachine {
  double between_runs = 0;
  std::mt19937_64 generator{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): the tests must repeat.

  double factor(double spread) { return std::exp(std::normal_distribution(0.0, spread)(generator)); }

  std::vector<RunSteps> runs(std::size_t count, double slowdown) {
    std::vector<RunSteps> all(count);
    for (RunSteps& run : all) {
      const double step = 1e8 * slowdown * factor(between_runs);
      for (int at = 0; at < 3; ++at) run.profiled.push_back(std::llround(step * factor(0.02)));
    }
    return all;
  }

  Evidence race(double slowdown) {
    std::vector<double> ratios;
    while (ratios.size() < 60 && !pairs_settle(ratios, 0.05))
      ratios.push_back(slowdown * factor(between_runs) / factor(between_runs));
    return weigh_pairs(ratios);
  }
};

int trips_in_90(const auto& evidence) {
  int trips = 0;
  for (int pair = 0; pair < 90; ++pair) trips += evidence().exceeds(0.05).value_or(false) ? 1 : 0;
  return trips;
}

TEST(Verdicts, IdenticalCodeTripsAtMostOnceInThirtyAndARaceCatchesFifteenPercent) {
  for (const double noise : {0.01, 0.05, 0.12}) {
    NoisyMachine machine{noise};
    for (const std::size_t runs : {1U, 2U, 5U})
      EXPECT_LE(trips_in_90([&] { return weigh_runs(machine.runs(runs, 1), machine.runs(runs, 1)); }), 3) << noise;
    EXPECT_LE(trips_in_90([&] { return machine.race(1); }), 3) << noise;
    EXPECT_GE(trips_in_90([&] { return machine.race(1.15); }), 81) << noise;
  }
}

TEST(Verdicts, MoreRunsSettleWhatOneCannot) {
  NoisyMachine machine{0.02};
  EXPECT_EQ(weigh_runs(machine.runs(1, 1), machine.runs(1, 1.2)).verdict({}), Verdict::Inconclusive);
  EXPECT_EQ(weigh_runs(machine.runs(8, 1), machine.runs(8, 1.2)).verdict({}), Verdict::Slower);
  EXPECT_EQ(weigh_runs(machine.runs(8, 1.2), machine.runs(8, 1)).verdict({}), Verdict::Faster);
  EXPECT_EQ(weigh_runs(machine.runs(30, 1), machine.runs(30, 1)).verdict({}), Verdict::Same);
}

TEST(Verdicts, StepsWithoutTheProfilerDecideAndAStarvedRunDecidesNothing) {
  const std::array a{RunSteps{.profiled = {100, 100}, .unprofiled = {90, 90, 90}}};
  std::array b{RunSteps{.profiled = {500, 500}, .unprofiled = {90, 90, 90}}};
  EXPECT_DOUBLE_EQ(weigh_runs(a, b).ratio, 1);
  b[0].unprofiled = {90};
  EXPECT_EQ(weigh_runs(a, b).doubt, Doubt::Profiler);
  b[0].unprofiled = {450, 450, 450};
  EXPECT_EQ(weigh_runs(a, b).exceeds(0.05), true);
  b[0].cpu_wait_share = 0.6;
  EXPECT_EQ(weigh_runs(a, b).exceeds(0.05), std::nullopt);
  EXPECT_EQ(weigh_runs(a, b).verdict({}), Verdict::Inconclusive);
}

}  // namespace
}  // namespace eaves::analysis
