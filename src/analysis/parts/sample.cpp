#include "sample.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

namespace eaves::analysis {
namespace {

constexpr std::size_t kAxes = KernelMix().size();

bool is_complete(const Step& step) { return step.status == StepStatus::Complete; }

/// One rank's budgets and mixes, summed over its complete steps up to each.
class RunningSums {
 public:
  explicit RunningSums(RankSteps rank) : sums_(1) {
    sums_.reserve(rank.steps.size() + 1);
    for (std::size_t at = 0; at < rank.steps.size(); ++at) {
      if (!is_complete(rank.steps[at])) continue;
      numbers_.push_back(rank.steps[at].number);
      const LineTimes lines = rank.steps[at].budget.lines();
      Sums sums = sums_.back();
      for (std::size_t line = 0; line < kLines.size(); ++line) sums[line] += static_cast<double>(lines.values[line]);
      for (std::size_t axis = 0; axis < kAxes; ++axis) sums[kLines.size() + axis] += rank.mixes[at][axis];
      sums_.push_back(sums);
      whole_ += static_cast<double>(total(lines));
    }
  }

  /// Both ends must be among its steps.
  [[nodiscard]] double error_of(SampledSteps sample) const {
    const auto first = static_cast<std::size_t>(std::ranges::lower_bound(numbers_, sample.first) - numbers_.begin());
    const auto end = static_cast<std::size_t>(std::ranges::upper_bound(numbers_, sample.last) - numbers_.begin());
    const double scale = static_cast<double>(numbers_.size()) / static_cast<double>(end - first);
    double of_lines = 0;
    double of_kernels = 0;
    for (std::size_t at = 0; at < Sums().size(); ++at) {
      const double error = (scale * (sums_[end][at] - sums_[first][at])) - sums_.back()[at];
      at < kLines.size() ? of_lines += std::abs(error) : of_kernels += error * error;
    }
    return std::max(of_lines, std::sqrt(of_kernels / kAxes)) / std::max(1.0, whole_);
  }

 private:
  using Sums = std::array<double, kLines.size() + kAxes>;

  std::vector<std::int64_t> numbers_;
  std::vector<Sums> sums_;
  double whole_ = 0;
};

std::vector<std::int64_t> common_steps(const std::vector<RankSteps>& ranks) {
  std::map<std::int64_t, std::size_t> counts;
  for (const RankSteps& rank : ranks) {
    for (const Step& step : rank.steps) counts[step.number] += is_complete(step) ? 1 : 0;
  }
  std::vector<std::int64_t> common;
  for (const auto& [number, count] : counts) {
    if (count == ranks.size()) common.push_back(number);
  }
  return common;
}

}  // namespace

std::vector<KernelMix> kernel_mixes(const trace::Trace& trace, const Steps& steps, std::span<const Step> listed) {
  std::vector<KernelMix> directions(trace.names.size());
  for (StringId name = 0; name < trace.names.size(); ++name) {
    const std::size_t bits = std::hash<std::string_view>()(trace.names[name]);
    for (std::size_t axis = 0; axis < kAxes; ++axis) directions[name][axis] = ((bits >> axis) & 1U) != 0 ? 1 : -1;
  }
  std::vector<KernelMix> of_windows(steps.windows().size());
  for (Index index = 0; index < trace.gpu.size(); ++index) {
    const Index step = steps.of_gpu_event(index);
    if (step == kNone) continue;
    const auto time = static_cast<float>(trace.gpu[index].duration());
    const KernelMix direction = directions[trace.gpu[index].name];
    for (std::size_t axis = 0; axis < kAxes; ++axis) of_windows[step][axis] += time * direction[axis];
  }
  std::vector<KernelMix> mixes;
  for (const Step& step : listed) {
    const auto window = std::ranges::lower_bound(steps.windows(), step.number, {}, &StepWindow::number);
    mixes.push_back(of_windows[static_cast<std::size_t>(window - steps.windows().begin())]);
  }
  return mixes;
}

std::optional<SampledSteps> choose_sample(const std::vector<RankSteps>& ranks, std::size_t fewest) {
  const std::vector<std::int64_t> numbers = common_steps(ranks);
  const std::vector<RunningSums> sums(ranks.begin(), ranks.end());
  for (std::size_t count = std::max<std::size_t>(1, fewest); 2 * count <= numbers.size(); count += 1 + (count / 50)) {
    std::optional<SampledSteps> best;
    double least = kSampleTolerance * static_cast<double>(ranks.size());
    for (std::size_t first = 0; first + count <= numbers.size(); first += 1 + (count / 50)) {
      const SampledSteps sample{numbers[first], numbers[first + count - 1]};
      double error = 0;
      for (const RunningSums& rank : sums) error += rank.error_of(sample);
      if (error < least) std::tie(least, best) = std::pair(error, sample);
    }
    if (best) return best;
  }
  return std::nullopt;
}

}  // namespace eaves::analysis
