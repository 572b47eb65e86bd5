// Chooses the steps that stand for a long recording.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "eaves/analysis/budget.h"

namespace eaves::analysis {

/// How far a sample's mean budget may be from that of all steps: the lines' differences, summed, as a share of the
/// step.
inline constexpr double kSampleTolerance = 0.01;

/// By their numbers, inclusive.
struct SampledSteps {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

/// The run of at least `fewest` steps, the same on every rank, whose budget is nearest to that of all of them. It is
/// lengthened until it is within the tolerance for the mean rank. Nothing if that takes more than half of the steps.
std::optional<SampledSteps> choose_sample(const std::vector<std::span<const Step>>& ranks, std::size_t fewest);

}  // namespace eaves::analysis
