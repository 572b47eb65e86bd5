#include "eaves/cost/retiming.h"

#include <algorithm>
#include <cmath>

namespace eaves::cost {
namespace {

using enum ops::Family;

bool multiplies_matrices(ops::Family family) {
  return family == Contraction || family == Convolution || family == Attention || family == Recurrent;
}

/// Two readings that bracket the truth, and their geometric mean.
Estimate between(double one, double other, double spread) {
  return {std::min(one, other) / spread, one == other ? one : std::sqrt(one * other), std::max(one, other) * spread};
}

double speed_ratio(const Placed& before, const Placed& after) {
  const double was = before.processor.speed.working_seconds(before.work);
  return was > 0 ? after.processor.speed.working_seconds(after.work) / was : 1;
}

/// A square product of size 2,048, or a pass over as many elements.
Placed large_call(const Placed& call, ops::Family family) {
  constexpr double kSize = 2048;
  KernelWork work{.family = family, .dtype = call.work.dtype, .tf32 = call.work.tf32};
  work.bytes = 3 * kSize * kSize * element_size(work.dtype).value_or(sizeof(float));
  if (multiplies_matrices(family)) work.matrix_flops = 2 * kSize * kSize * kSize;
  return {work, call.processor};
}

/// The least share of its roof that a large kernel reaches in public traces.
double lowest_roof_share(ops::Family family) {
  if (family == Contraction || family == Convolution) return 0.2;
  return family == Attention || family == Recurrent || family == Normalization || family == Reduction ? 0.1 : 0.45;
}

}  // namespace

Estimate retimed(double seconds, const Placed& before, const Placed& after, double spread) {
  const double ratio = speed_ratio(before, after);
  if (ratio == 1 && spread == 1) return Estimate::exactly(seconds);
  const double at_roof = std::min(seconds, roof_of(before.work, before.processor.ceilings).seconds());
  const double fixed = std::min(kShortestKernelSeconds, seconds - at_roof);
  const double explained = std::min(seconds - fixed, before.processor.speed.working_seconds(before.work));
  Estimate estimate = between(fixed + (seconds - fixed) * ratio, seconds + explained * (ratio - 1), spread);
  // The model may explain more of the time than is true, so the range reaches to where only the roof's part moves.
  const double roof_moved = seconds + (at_roof * (ratio - 1));
  estimate.low = std::min(estimate.low, roof_moved / spread);
  estimate.high = std::max(estimate.high, roof_moved * spread);
  // How well one architecture's library does says only so much about another's, so the model gets a say too.
  constexpr double kModelsWeight = 0.25;
  const double planned = fixed + after.processor.speed.working_seconds(after.work);
  if (spread > 1 && &before.processor != &after.processor)
    estimate.likely =
        std::clamp(estimate.likely * std::pow(planned / estimate.likely, kModelsWeight), estimate.low, estimate.high);
  const double new_roof = roof_of(after.work, after.processor.ceilings).seconds();
  estimate.low = std::max(estimate.low, std::min(new_roof, estimate.likely));
  return estimate;
}

Estimate retimed_by_kind(double seconds, const Placed& before, const Placed& after, double spread) {
  const auto ratio_for = [&](ops::Family family) {
    return speed_ratio(large_call(before, family), large_call(after, family));
  };
  const bool known = before.work.family != Other;
  const double one = ratio_for(known ? before.work.family : Pointwise);
  const double other = known ? one : ratio_for(Contraction);
  // Few kernels are large enough to follow the model all the way, and of an unknown one even less can be said.
  const double likely = std::pow(std::sqrt(one * other), known ? 0.75 : 0.5);
  const double fixed = std::min(seconds, kShortestKernelSeconds);
  const auto with = [&](double ratio) { return seconds + (seconds - fixed) * (ratio - 1); };
  return {with(std::min({one, other, 1.0}) / spread), with(likely), with(std::max({one, other, 1.0}) * spread)};
}

Estimate modelled(const Placed& call) {
  constexpr double kHighestRoofShare = 0.9;
  const double likely = std::max(kShortestKernelSeconds, call.processor.speed.seconds(call.work));
  const double roof =
      std::max(roof_of(call.work, call.processor.ceilings).seconds(), call.processor.speed.seconds_at_peak(call.work));
  return {std::min(likely, kShortestKernelSeconds / 3 + roof / kHighestRoofShare), likely,
          std::max(likely, 2 * kShortestKernelSeconds + roof / lowest_roof_share(call.work.family))};
}

KernelWork in_precision(KernelWork work, DType dtype, bool tf32) {
  work.bytes *= static_cast<double>(element_size(dtype).value_or(1)) / element_size(work.dtype).value_or(sizeof(float));
  work.dtype = dtype;
  work.tf32 = tf32;
  return work;
}

Estimate launch_seconds(ops::Family family) {
  if (family == Convolution || family == Recurrent) return {25e-6, 50e-6, 120e-6};
  if (family == Contraction || family == Attention || family == Normalization) return {12e-6, 25e-6, 60e-6};
  return {4e-6, 8e-6, 20e-6};
}

}  // namespace eaves::cost
