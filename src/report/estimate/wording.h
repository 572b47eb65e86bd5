// The figures and sentences that an estimate's text, data and page share.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "../plan/wording.h"
#include "eaves/estimate/estimate.h"

namespace eaves::report::estimated {

using estimate::Estimation;
using estimate::Prediction;
using estimate::Ranking;
using planned::Cause;

std::vector<Cause> causes_of(const estimate::StepBudget& time);
std::vector<Cause> causes_of(const estimate::MemoryByRole& memory);

/// Tokens a second, or samples for a model that reads no tokens.
double throughput_of(const Estimation& estimation, const Prediction& prediction);
std::string_view throughput_unit(const Estimation& estimation);
/// For --tokens.
std::optional<double> days_of(const Estimation& estimation, const Prediction& prediction);
/// "591k", "70.6B".
std::string short_count(double count);
std::string days_text(double days);

/// "dp 16 x tp 4 x pp 8".
std::string grid_of(const estimate::JobLayout& layout);
/// The same with whatever else is not the plainest choice.
std::string name_of(const estimate::JobLayout& layout);
std::vector<int> stage_layers(const Estimation& estimation, const Prediction& prediction);

std::string subject_of(const Estimation& estimation);
/// The order that helps when none fits.
std::vector<Prediction> smallest_first(std::vector<Prediction> layouts);
std::string headline_of(const Estimation& estimation);
/// How the winner runs, and how long the whole job takes.
std::vector<std::string> winner_sentences(const Estimation& estimation);
/// Empty if it fits.
std::string why_too_large(const Ranking& ranking, const Prediction& prediction);
/// How the layout runs, without its grid.
std::vector<std::string> layout_sentences(const Estimation& estimation, const Prediction& prediction);
/// The step that nine in ten published runs stayed within.
std::pair<double, double> step_range(const Estimation& estimation, const Prediction& prediction);
std::string count_sentence(const Ranking& ranking);
/// The error to expect, and what makes it larger for this job.
std::vector<std::string> caveats_of(const Estimation& estimation);

/// One node count's winner.
struct ScalingPoint {
  const Ranking* ranking = nullptr;
  const Prediction* winner = nullptr;  ///< Null if there is no layout.
  std::optional<double> efficiency;    ///< Throughput a device, over that of the first count that fits.

  [[nodiscard]] bool fits() const { return winner != nullptr && winner->fits; }
};
std::vector<ScalingPoint> scaling_of(const Estimation& estimation);
/// Empty unless two counts fit.
std::string scaling_verdict(std::span<const ScalingPoint> points);

}  // namespace eaves::report::estimated
