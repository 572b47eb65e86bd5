// Chooses the steps that stand for a long recording.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "eaves/analysis/budget.h"
#include "facts/steps.h"

namespace eaves::analysis {

/// How far a sample may be from all steps, as a share of the step. This holds for the sum of the differences between
/// their budgets' lines, and for the distance between their mixes of kernels.
inline constexpr double kSampleTolerance = 0.01;

/// A step's GPU time by kernel, projected onto random directions. That keeps distances, in a few bytes.
using KernelMix = std::array<float, 16>;

/// One for each of `listed`, which are steps of `steps`.
std::vector<KernelMix> kernel_mixes(const trace::Trace& trace, const Steps& steps, std::span<const Step> listed);

struct RankSteps {
  std::span<const Step> steps;
  std::span<const KernelMix> mixes;
};

/// By their numbers, inclusive.
struct SampledSteps {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

/// The run of at least `fewest` steps, the same on every rank, that is nearest to all of them. It is
/// lengthened until it is within the tolerance for the mean rank. Nothing if that takes more than half of the steps.
std::optional<SampledSteps> choose_sample(const std::vector<RankSteps>& ranks, std::size_t fewest);

}  // namespace eaves::analysis
