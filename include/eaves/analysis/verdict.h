// Whether job B is slower than job A, given that runs of one job differ too. docs/methods/comparison.md has the method.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "eaves/base/units.h"

namespace eaves::analysis {

enum class Verdict : std::uint8_t { Faster, Slower, Same, Inconclusive };
std::string_view to_string(Verdict verdict);

/// Which steps the evidence comes from.
enum class Basis : std::uint8_t { Profiled, Unprofiled, Interleaved };
std::string_view to_string(Basis basis);

/// Why an interval cannot be trusted.
enum class Doubt : std::uint8_t { None, BusyMachine, Profiler };

/// The steps of one recording.
struct RunSteps {
  std::vector<Nanoseconds> profiled;  ///< Not empty.
  std::vector<Nanoseconds> unprofiled;
  double device_share = 0;  ///< Of the step, in which a GPU computes.
  std::optional<double> cpu_wait_share;
};

/// B's step over A's, with its 95% interval.
struct Evidence {
  Basis basis = Basis::Profiled;
  double ratio = 1;
  double low = 1;
  double high = 1;
  int runs_a = 1;
  int runs_b = 1;
  Doubt doubt = Doubt::None;

  /// `limit` is the fraction within which two jobs count as the same; by default 5%.
  [[nodiscard]] Verdict verdict(std::optional<double> limit) const;
  /// Whether B is slower by more than the fraction `limit`. Nothing if the evidence allows both.
  [[nodiscard]] std::optional<bool> exceeds(double limit) const;
};

/// `one_run` says that both sides are parts of the same run, so that only their steps can differ.
Evidence weigh_runs(std::span<const RunSteps> a, std::span<const RunSteps> b, bool one_run = false);

/// From at least two pairs of runs that took turns. Each value is B's step over A's.
Evidence weigh_pairs(std::span<const double> ratios);

/// Whether more pairs are unlikely to change the answer.
bool pairs_settle(std::span<const double> ratios, std::optional<double> limit);

}  // namespace eaves::analysis
