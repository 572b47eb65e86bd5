// Two choices, timed in turn in one warm process.
#pragma once

#include <optional>
#include <span>

#include "search.h"

namespace eaves::tune {

/// A smaller gain, as a logarithm, is not worth a change to the job.
inline constexpr double kWorthwhile = 0.015;

struct Duel {
  std::optional<Speedup> speedup;  ///< The challenger's. Nothing if there were too few pairs.
  bool won = false;
  bool far_slower = false;
  std::optional<Trial> failure;   ///< The trial that ended the process, if one did.
  std::set<std::string> applied;  ///< As in Trial.
};

/// Goes on until the answer is clear, or until `bench.time_left()` falls to `until`. No trial may exceed `patience`.
Duel duel(const Choice& incumbent, const Choice& challenger, const Bench& bench, Nanoseconds until,
          Nanoseconds patience);

}  // namespace eaves::tune
