#include "place_on_roofline.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "eaves/cost/kernel_time.h"
#include "facts/sums.h"

namespace eaves::analysis {
namespace {

constexpr double kGpuCallNanoseconds = cost::kShortestKernelSeconds * kSecond;
// Assumed: about the time of dispatching an operator under the profiler.
constexpr double kCpuCallNanoseconds = 5'000;

/// The calls of one operator, shape and precision, summed over the budgeted steps.
struct Totals {
  Index example = kNone;
  const ops::Cost* cost = nullptr;
  bool tf32 = false;
  double calls = 0;
  double time = 0;
  double matrix_flops = 0;
  double recomputed_flops = 0;
  std::optional<double> flops = 0;
  std::optional<double> bytes = 0;
};

std::vector<Totals> sum_by_shape(const Calls& calls, const Costs& costs, const ShapeTexts& shapes,
                                 const CountedWork& work, std::optional<trace::DeviceId> device) {
  std::map<std::tuple<StringId, StringId, DType, bool>, Totals> rows;
  for (const WorkGroup& group : work.groups) {
    if (group.device != device) continue;
    const trace::HostEvent& event = calls.event(group.example);
    const ops::Cost& cost = costs[group.cost];
    const auto count = static_cast<double>(group.calls);
    const auto matrix_flops = static_cast<double>(cost.matrix_flops.value_or(0));
    Totals& row = rows.try_emplace({event.name, shapes.id_of(event.details), cost.dtype, group.tf32},
                                   Totals{group.example, &cost, group.tf32})
                      .first->second;
    row.calls += count;
    row.time += static_cast<double>(group.time);
    row.matrix_flops += matrix_flops * count;
    const auto repeats = static_cast<double>(group.recomputed_calls);
    row.recomputed_flops += (matrix_flops * repeats) + (static_cast<double>(cost.recomputed_flops) * (count - repeats));
    add_part(row.flops, cost.flops, count);
    add_part(row.bytes, cost.bytes, count);
  }
  std::vector<Totals> result;
  for (const auto& [key, row] : rows) {
    if (row.time > 0 && (row.flops != 0 || row.bytes != 0)) result.push_back(row);
  }
  return result;
}

Nanoseconds rounded(double nanoseconds) { return std::llround(std::min(nanoseconds, 1e15)); }

std::string_view why_above_compute_roof(const Totals& row, const Ceilings& ceilings) {
  if (row.cost->family == ops::Family::Convolution) {
    return "above the roof: Winograd and FFT convolutions multiply less than the direct count";
  }
  if (row.cost->family == ops::Family::Attention) return "above the roof: the kernel skips blocks that are masked out";
  return ceilings.provenance == Provenance::Measured
             ? "above the roof: the ceiling was measured on a busy machine, or on other units; run `eaves machine` "
               "again"
             : "above the roof: the clock ran above the datasheet's, or this is another device; check --gpu";
}

/// `point` has its work and time, and `row` is the same over all steps.
void apply_roofs(RooflinePoint& point, const Totals& row, const Ceilings& ceilings, bool on_gpu) {
  const auto time = static_cast<double>(point.time);
  const double flops = point.flops.value_or(0);
  const cost::KernelWork work{.family = row.cost->family,
                              .dtype = row.cost->dtype,
                              .matrix_flops = point.matrix_flops,
                              .vector_flops = flops - point.matrix_flops,
                              .bytes = point.bytes.value_or(0),
                              .tf32 = row.tf32};
  const cost::Roof roof = cost::roof_of(work, ceilings, time / kSecond);
  const std::optional<Peak>& peak = roof.peak;
  if (peak) {
    point.peak_flops_per_second = peak->flops_per_second;
    if (row.matrix_flops > 0) point.precision = precision_name(row.cost->dtype, peak->tf32);
  } else if (row.matrix_flops > 0) {
    point.note =
        fmt::format("no {} peak is known for this device{}", to_string(row.cost->dtype),
                    ceilings.provenance == Provenance::Measured ? "; `eaves machine` measures it through PyTorch" : "");
    return;
  }
  const double computing = roof.computing * kSecond;
  double moving = roof.moving * kSecond;
  if (moving > time) {
    const CacheCeiling* cache = cache_holding(ceilings, rounded(row.bytes.value_or(0) / row.calls));
    if (cache != nullptr) moving = nanoseconds_at(point.bytes, cache->bytes_per_second);
    point.note = cache != nullptr && moving <= time
                     ? fmt::format("above main memory's roof: its data fits in {}, whose roof applies", cache->level)
                 : ceilings.maybe_low ? "above the roof, which was measured on a busy machine"
                                      : "above the roof: the cache served part of its traffic";
  }
  if (computing > time) point.note = why_above_compute_roof(row, ceilings);
  const double bound = std::max(computing, moving);
  if (bound == 0) return;
  point.bound = rounded(bound);
  point.limit = computing >= moving ? Limit::Compute : Limit::Memory;
  if (bound < point.calls * (on_gpu ? kGpuCallNanoseconds : kCpuCallNanoseconds) && time > 2 * bound)
    point.limit = Limit::Overhead;
}

/// The whole step's roof is that of its mix of precisions.
bool is_channels_last(const trace::Details& details) {
  if (!details.arguments || details.arguments->empty() || details.arguments->front().tensors.empty()) return false;
  const TensorSpec& images = details.arguments->front().tensors.front();
  return images.strides.size() == 4 && images.strides[1] == 1;
}

RooflinePoint step_point(const Roofline& roofline, const MeanStep& mean) {
  RooflinePoint step{.name = "the whole step", .calls = 1, .time = mean.duration(), .flops = 0, .bytes = 0};
  std::map<std::string_view, double> flops_by_precision;
  double computing = 0;
  double roofed_flops = 0;
  EnumArray<Limit, Nanoseconds, 4> time_by_limit;
  Nanoseconds bound = 0;
  for (const RooflinePoint& point : roofline.points) {
    step.matrix_flops += point.matrix_flops;
    step.flops = *step.flops + point.flops.value_or(point.matrix_flops);
    step.bytes = *step.bytes + point.bytes.value_or(0);
    flops_by_precision[point.precision] += point.flops.value_or(0);
    if (point.peak_flops_per_second) roofed_flops += point.flops.value_or(0);
    computing += nanoseconds_at(point.flops, point.peak_flops_per_second);
    bound += std::min(point.bound.value_or(0), point.time);
    time_by_limit[point.limit] += point.time;
  }
  step.precision =
      std::ranges::max_element(flops_by_precision, {}, [](const auto& entry) { return entry.second; })->first;
  if (computing > 0) step.peak_flops_per_second = roofed_flops / computing * kSecond;
  if (bound > 0) {
    step.bound = bound;
    const LineTimes lines = mean.budget.lines();
    time_by_limit[Limit::Overhead] += step.time - lines[Line::Compute] - lines[Line::Copies];
    step.limit = std::ranges::max({Limit::Compute, Limit::Memory, Limit::Overhead}, {},
                                  [&](Limit limit) { return time_by_limit[limit]; });
  }
  if (!roofline.complete) step.note = "some matrix work is unknown, so the step's FLOPs are a lower bound";
  return step;
}

}  // namespace

void place_on_roofline(const Calls& calls, const Costs& costs, const ShapeTexts& shapes, const CountedWork& work,
                       const MeanStep& mean, Roofline& roofline) {
  roofline.complete = work.matrix_flops_complete;
  const auto a_step = [&](std::optional<double> sum) { return sum ? std::optional(*sum / mean.steps) : std::nullopt; };
  std::optional<double> ideal = 0;  // How long the model's matrix work would take at peak.
  for (const Totals& row : sum_by_shape(calls, costs, shapes, work, trace::parse_device(mean.device))) {
    RooflinePoint& point = roofline.points.emplace_back(RooflinePoint{
        .name = std::string(calls.name(row.example)),
        .shapes = std::string(shapes[shapes.id_of(calls.event(row.example).details)]),
        .family = ops::to_string(row.cost->family),
        .precision = to_string(row.cost->dtype),
        .calls = row.calls / mean.steps,
        .time = std::max<Nanoseconds>(1, rounded(row.time / mean.steps)),
        .matrix_flops = row.matrix_flops / mean.steps,
        .flops = a_step(row.flops),
        .bytes = a_step(row.bytes),
        .channels_last = is_channels_last(calls.details(calls.event(row.example).details)),
    });
    if (roofline.ceilings) apply_roofs(point, row, *roofline.ceilings, mean.on_gpu());
    if (!row.cost->assumption.empty())
      point.note += fmt::format("{}{}", point.note.empty() ? "" : "; ", row.cost->assumption);
    if (row.matrix_flops > 0 && !point.peak_flops_per_second) ideal.reset();
    if (ideal) *ideal += nanoseconds_at(a_step(row.matrix_flops - row.recomputed_flops), point.peak_flops_per_second);
  }
  if (roofline.points.empty() || mean.duration() == 0) return;
  std::ranges::stable_sort(roofline.points, std::greater(), &RooflinePoint::time);
  roofline.step = step_point(roofline, mean);
  if (ideal > 0) roofline.model_flop_utilization = *ideal / static_cast<double>(mean.duration());
}

}  // namespace eaves::analysis
