#include "eaves/analysis/whatif.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "critical_path.h"
#include "eaves/base/error.h"
#include "projection.h"
#include "replayed_job.h"

namespace eaves::analysis {

namespace {

/// Work that is rare may be missing from a long recording's sample.
Shifts shifts_in(const Job& job, const Scenario& change, const Profile& profile) {
  try {
    return shifts_of(job, change);
  } catch (const UsageError& error) {
    if (!is_sampled(profile.ranks.front())) throw;
    throw UsageError(
        fmt::format("{}. Only a sample of this long recording is replayed; --step chooses other steps", error.what()));
  }
}

}  // namespace

WhatIf what_if(std::span<const std::filesystem::path> paths, const Scenario& change, const Options& options) {
  Options own = options;
  own.project = change.project;
  WhatIf result{.change = change};
  const ReplayedJob replayed(read_job(paths, own, result.recorded), result.recorded);
  const Predictor& predictor = replayed.on_gpu();
  const Shifts shifts = shifts_in(predictor.job(), change, result.recorded);
  if (shifts.unmovable != nullptr)
    throw Error(fmt::format("cannot estimate the step on another GPU: {}", why_unmovable(*shifts.unmovable)));
  const Playback likely = predictor.job().play(predictor.effects(shifts, &Estimate::likely));
  result.step = predictor.step(change, shifts, likely);
  result.critical_path = critical_path(predictor.job(), likely);
  result.assumptions = shifts.assumptions;

  const Nanoseconds profiler = result.recorded.replay.profiler;
  if (profiler == 0) return result;
  if (change.project != nullptr) {
    result.assumptions.push_back(
        fmt::format("{} of the recorded step is the profiler's, and is left out.", format_time(profiler)));
    return result;
  }
  for (const cost::End end : cost::kEnds) result.step.*end += static_cast<double>(profiler);
  result.critical_path.push_back({"profiler overhead", PathKind::Profiler, std::nullopt, profiler});
  std::ranges::stable_sort(result.critical_path, std::greater(), &PathEntry::time);
  result.assumptions.push_back(fmt::format(
      "Both steps include {} of profiler overhead, which the change does not touch.", format_time(profiler)));
  return result;
}

}  // namespace eaves::analysis
