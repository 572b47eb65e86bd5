// Plays a job under a change. The profiler's overhead is taken out first, so that no change gets credit for it.
#pragma once

#include "shifts.h"

namespace eaves::analysis {

class Predictor {
 public:
  /// `job` must outlive it.
  explicit Predictor(const Job& job);

  [[nodiscard]] const Job& job() const { return job_; }
  /// The mean step with no change and no profiler, and each rank's.
  [[nodiscard]] double baseline() const { return baseline_; }
  [[nodiscard]] double baseline_of(std::size_t rank) const { return rank_baselines_[rank]; }

  [[nodiscard]] Effects effects(const Shifts& shifts, cost::End end) const;
  /// The most that the step could shrink, found without playing it.
  [[nodiscard]] double most_gain(const Shifts& shifts) const;
  /// The mean step, given the playback of the likely effects.
  [[nodiscard]] Estimate step(const Scenario& change, const Shifts& shifts, const Playback& likely) const;

 private:
  /// The least that the mean rank still computes in a step.
  [[nodiscard]] double device_compute(const Shifts& shifts) const;

  const Job& job_;
  Effects unprofiled_;
  double baseline_ = 0;
  std::vector<double> rank_baselines_;
  std::vector<double> baseline_steps_;
};

}  // namespace eaves::analysis
