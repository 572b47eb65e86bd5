#include "predictor.h"

#include <algorithm>
#include <cmath>

#include "eaves/base/statistics.h"

namespace eaves::analysis {
namespace {

/// The most that the profiler adds to dispatch, as a share of it. A larger measured overhead is noise.
constexpr double kMostProfilerShare = 0.6;
/// Assumed: work that shares caches, allocators and cores does not speed up quite alone.
constexpr double kLeastSpread = 0.15;
constexpr double kMostSpread = 0.6;

bool bears_overhead(const Activity& activity) {
  return (is_dispatch(activity) && activity.row == kNone) ||
         (activity.has(mark::kCompilation) && !activity.has(mark::kOnDevice));
}

double profiler_share(const JobRank& rank) {
  if (!rank.profile->overhead) return 0;
  double dispatch = 0;
  for (Index at = 0; at < rank.tasks.activities.size(); ++at) {
    if (bears_overhead(rank.tasks.activities[at]))
      dispatch += rank.a_step(static_cast<double>(rank.tasks.usage[at].time));
  }
  const auto measured =
      static_cast<double>(rank.profile->overhead->profiled_step - rank.profile->overhead->unprofiled_step);
  return dispatch > 0 ? std::clamp(measured / dispatch, 0.0, kMostProfilerShare) : 0;
}

}  // namespace

Predictor::Predictor(const Job& job) : job_(job), unprofiled_(job.no_change()) {
  for (const JobRank& rank : job.ranks()) {
    const double share = profiler_share(rank);
    for (Index at = 0; at < rank.tasks.activities.size(); ++at) {
      if (bears_overhead(rank.tasks.activities[at])) unprofiled_[rank.first_activity + at].scale = 1 - share;
    }
  }
  const Playback playback = job.play(unprofiled_);
  baseline_ = playback.step;
  rank_baselines_ = playback.rank_steps;
  baseline_steps_ = job.step_times(playback);
}

Effects Predictor::effects(const Shifts& shifts, cost::End end) const {
  Effects effects = unprofiled_;
  for (std::size_t at = 0; at < effects.size(); ++at) {
    const Shift& shift = shifts.of_activities[at];
    effects[at] = {effects[at].scale * shift.scale.*end, shift.extra.*end, shift.waits};
  }
  return effects;
}

double Predictor::most_gain(const Shifts& shifts) const {
  double gain = 0;
  for (const JobRank& rank : job_.ranks()) {
    for (Index at = 0; at < rank.tasks.activities.size(); ++at) {
      const Shift& shift = shifts.of_activities[rank.first_activity + at];
      const Usage& usage = rank.tasks.usage[at];
      gain += rank.a_step(static_cast<double>(usage.time) * std::max(0.0, 1 - shift.scale.likely) +
                          (shift.waits ? 0 : static_cast<double>(usage.waiting)));
    }
  }
  return gain;
}

double Predictor::device_compute(const Shifts& shifts) const {
  double time = 0;
  for (const JobRank& rank : job_.ranks()) {
    for (Index at = 0; at < rank.tasks.activities.size(); ++at) {
      if (rank.tasks.activities[at].line != Line::Compute) continue;
      time += rank.a_step(static_cast<double>(rank.tasks.usage[at].time)) *
              shifts.of_activities[rank.first_activity + at].scale.low;
    }
  }
  return time / static_cast<double>(job_.ranks().size());
}

Estimate Predictor::step(const Scenario& change, const Shifts& shifts, const Playback& likely) const {
  Estimate step = Estimate::exactly(likely.step);
  const Effects likely_effects = effects(shifts, &Estimate::likely);
  for (const cost::End end : {&Estimate::low, &Estimate::high}) {
    Effects at_end = effects(shifts, end);
    // What no dependency explains may in truth follow the rest of the step.
    const double ratio = baseline_ > 0 ? likely.step / baseline_ : 1;
    for (const JobRank& rank : job_.ranks()) {
      for (Index at = 0; (end == &Estimate::low) == (ratio < 1) && at < rank.tasks.activities.size(); ++at) {
        if (rank.tasks.activities[at].line == Line::DeviceGaps && rank.tasks.usage[at].time > 0)
          at_end[rank.first_activity + at].scale *= ratio;
      }
    }
    if (at_end == likely_effects) continue;
    const double other = job_.play(std::move(at_end)).step;
    step = {std::min(step.low, other), step.likely, std::max(step.high, other)};
  }
  if (change.faster.empty()) return step;

  // The recorded steps are a sample, and the gain may differ between them.
  std::vector<double> gains = job_.step_times(likely);
  for (std::size_t at = 0; at < gains.size(); ++at) gains[at] = baseline_steps_[at] - gains[at];
  const double gain = std::abs(baseline_ - likely.step);
  const double margin =
      std::clamp(gains.size() > 1 ? student_margin(gains) : 0, kLeastSpread * gain, kMostSpread * gain);
  const double floor = std::max(step.likely / 2, device_compute(shifts));
  return {std::min(step.low, std::max(step.likely - margin, floor)), step.likely,
          std::max({step.high, step.likely + margin, baseline_ * shifts.hidden_loader_scale})};
}

}  // namespace eaves::analysis
