// Running two commands in turn until it is clear whether one is slower.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "eaves/analysis/comparison.h"
#include "eaves/record/record.h"

namespace eaves::tune {

struct RaceRequest {
  std::array<std::string, 2> commands;  ///< A and B, each a line for the shell.
  std::optional<double> limit;          ///< The slowdown to decide on, as a fraction.
  Nanoseconds budget = 0;
  std::optional<std::filesystem::path> folder;  ///< By default a new one under ./eaves-runs.
  std::array<analysis::Options, 2> analysis;
  std::function<void(const std::string&)> notify;
};

/// Records each job once, into the subfolders `a` and `b`, which explains the difference. Its evidence then comes from
/// runs without the profiler. Throws Error if a job fails, or if the budget does not last for two pairs of runs.
analysis::Comparison race(const RaceRequest& request);

}  // namespace eaves::tune
