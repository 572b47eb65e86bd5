#include "eaves/analysis/verdict.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "eaves/analysis/cpu_wait.h"
#include "eaves/base/statistics.h"

namespace eaves::analysis {
namespace {

constexpr double kUsualLimit = 0.05;
/// Assumed: the standard deviation of the step between two runs of one job, where a GPU sets the pace and where a host
/// does.
constexpr double kDeviceDrift = 0.02;
constexpr double kHostDrift = 0.10;
/// How many runs that assumption weighs as. It gives way as soon as a job has several.
constexpr double kAssumedAlone = 8;
constexpr double kAssumedBesideRuns = 1;
constexpr std::size_t kFewestUnprofiled = 3;

using StepList = std::vector<Nanoseconds> RunSteps::*;

std::vector<double> logarithms(const auto& values) {
  std::vector<double> logs;
  logs.reserve(values.size());
  for (const auto value : values) logs.push_back(std::log(std::max(static_cast<double>(value), 1e-9)));
  return logs;
}

struct Level {
  double value = 0;  // The logarithm of a job's step.
  Scatter scatter;   // Of one run's.
};

Level level_of(std::span<const RunSteps> runs, StepList steps, bool one_run) {
  std::vector<double> medians;
  double expected = 0;
  for (const RunSteps& run : runs) {
    const std::vector<double> logs = logarithms(run.*steps);
    medians.push_back(median(logs));
    const double drift = std::lerp(kHostDrift, kDeviceDrift, run.device_share);
    const double within =
        logs.size() > 1 ? scatter_of(logs).variance() / static_cast<double>(logs.size()) : drift * drift;
    expected += (within + (one_run ? 0 : drift * drift)) / static_cast<double>(runs.size());
  }
  const double weight = runs.size() > 1 ? kAssumedBesideRuns
                        : one_run       ? std::max(1.0, static_cast<double>((runs[0].*steps).size()) - 1)
                                        : kAssumedAlone;
  return {mean(medians), Scatter{weight * expected, weight} + scatter_of(medians)};
}

Evidence around(double centre, double margin, Evidence evidence) {
  evidence.ratio = std::exp(centre);
  evidence.low = std::exp(centre - margin);
  evidence.high = std::exp(centre + margin);
  return evidence;
}

Evidence weigh_steps(std::span<const RunSteps> a, std::span<const RunSteps> b, Basis basis, bool one_run) {
  const StepList steps = basis == Basis::Profiled ? &RunSteps::profiled : &RunSteps::unprofiled;
  const Level of_a = level_of(a, steps, one_run);
  const Level of_b = level_of(b, steps, one_run);
  const bool exact = of_a.scatter.squares + of_b.scatter.squares == 0;
  return around(of_b.value - of_a.value, exact ? 0 : welch_margin(of_a.scatter, a.size(), of_b.scatter, b.size()),
                {.basis = basis, .runs_a = static_cast<int>(a.size()), .runs_b = static_cast<int>(b.size())});
}

}  // namespace

std::string_view to_string(Verdict verdict) {
  constexpr std::array<std::string_view, 4> kVerdicts{"faster", "slower", "same", "inconclusive"};
  return kVerdicts.at(static_cast<std::size_t>(verdict));
}

std::string_view to_string(Basis basis) {
  constexpr std::array<std::string_view, 3> kBases{"profiled", "unprofiled", "interleaved"};
  return kBases.at(static_cast<std::size_t>(basis));
}

Verdict Evidence::verdict(std::optional<double> limit) const {
  const double same = 1 + (limit > 0 ? limit.value_or(0) : kUsualLimit);
  if (doubt != Doubt::None) return Verdict::Inconclusive;
  if (low > 1) return Verdict::Slower;
  if (high < 1) return Verdict::Faster;
  return high <= same && low >= 1 / same ? Verdict::Same : Verdict::Inconclusive;
}

std::optional<bool> Evidence::exceeds(double limit) const {
  constexpr double kRounding = 1e-12;  // A ratio that is exactly at the limit has not passed it.
  const double most = 1 + limit + kRounding;
  return doubt == Doubt::None && (low > most || high <= most) ? std::optional(low > most) : std::nullopt;
}

Evidence weigh_runs(std::span<const RunSteps> a, std::span<const RunSteps> b, bool one_run) {
  const auto all = [&](auto test) { return std::ranges::all_of(a, test) && std::ranges::all_of(b, test); };
  const auto timed = [&](std::size_t least) {
    return !one_run && all([&](const RunSteps& run) { return run.unprofiled.size() >= least; });
  };
  Evidence evidence = weigh_steps(a, b, timed(kFewestUnprofiled) ? Basis::Unprofiled : Basis::Profiled, one_run);
  if (evidence.basis == Basis::Profiled && timed(1)) {
    // Too few steps to go by may still show that the profiler slows one job more than the other.
    const double plain = weigh_steps(a, b, Basis::Unprofiled, false).ratio;
    if (plain < evidence.low || plain > evidence.high) evidence.doubt = Doubt::Profiler;
  }
  if (!all([](const RunSteps& run) { return run.cpu_wait_share.value_or(0) < kNotableCpuWait; }))
    evidence.doubt = Doubt::BusyMachine;
  return evidence;
}

Evidence weigh_pairs(std::span<const double> ratios) {
  const std::vector<double> logs = logarithms(ratios);
  const auto pairs = static_cast<int>(ratios.size());
  return around(mean(logs), student_margin(logs), {.basis = Basis::Interleaved, .runs_a = pairs, .runs_b = pairs});
}

bool pairs_settle(std::span<const double> ratios, std::optional<double> limit) {
  constexpr std::size_t kFewestPairs = 4;
  // Looking after every pair gives chance many tries, so stopping early takes a wider interval.
  constexpr double kCaution = 1.3;
  if (ratios.size() < kFewestPairs) return false;
  const Evidence plain = weigh_pairs(ratios);
  const Evidence wide = around(std::log(plain.ratio), kCaution * std::log(plain.high / plain.ratio), plain);
  return limit ? wide.exceeds(*limit).has_value() : wide.verdict(limit) != Verdict::Inconclusive;
}

}  // namespace eaves::analysis
