// The search and its statistics. It sees the job only through Bench, so a simulated job can stand in.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "eaves/tune/tuning.h"

namespace eaves::tune {

struct Bench {
  /// Runs the job once, for no longer than `limit`.
  std::function<Trial(const Choice& choice, Nanoseconds limit)> run;
  std::function<Nanoseconds()> time_left;
  std::function<void(const std::string&)> notify;  ///< May be empty.
  /// Times a few steps, unchecked, in a process that lives on while choices differ only in switchable settings. May be
  /// empty.
  std::function<Trial(const Choice& choice, Nanoseconds limit)> run_warm;
};

/// The geometric mean of paired ratios, given as logarithms, with Student's interval. Nothing for fewer than two.
std::optional<Speedup> paired_speedup(std::span<const double> log_ratios);

/// The samples in a step of `trial` over those in one of `reference`; 1 if their inputs do not show a batch.
double relative_work(const Trial& trial, const Trial& reference);

/// Tries the likely settings together, then changes one at a time, in the order given and in a warm process where it
/// can, for as long as the time left also pays for confirming the best on fresh runs. `first` is a good run of the
/// default. Fills in all of the result but its commands, exclusions and budget.
Tuning search(const std::vector<Setting>& settings, Trial first, const Bench& bench);

}  // namespace eaves::tune
