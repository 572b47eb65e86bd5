#include "sample.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace eaves::analysis {
namespace {

bool is_complete(const Step& step) { return step.status == StepStatus::Complete; }

/// One rank's budget, summed over its complete steps up to each.
class RunningBudget {
 public:
  explicit RunningBudget(std::span<const Step> steps) : sums_(1) {
    for (const Step& step : steps) {
      if (!is_complete(step)) continue;
      numbers_.push_back(step.number);
      LineTimes sum = step.budget.lines();
      for (const Line line : kLines) sum[line] += sums_.back()[line];
      sums_.push_back(sum);
    }
  }

  /// Both ends must be among its steps.
  [[nodiscard]] double error_of(SampledSteps sample) const {
    const auto first = static_cast<std::size_t>(std::ranges::lower_bound(numbers_, sample.first) - numbers_.begin());
    const auto end = static_cast<std::size_t>(std::ranges::upper_bound(numbers_, sample.last) - numbers_.begin());
    const double scale = static_cast<double>(numbers_.size()) / static_cast<double>(end - first);
    double error = 0;
    for (const Line line : kLines) {
      error += std::abs((scale * static_cast<double>(sums_[end][line] - sums_[first][line])) -
                        static_cast<double>(sums_.back()[line]));
    }
    return error / static_cast<double>(std::max<Nanoseconds>(1, total(sums_.back())));
  }

 private:
  std::vector<std::int64_t> numbers_;
  std::vector<LineTimes> sums_;
};

std::vector<std::int64_t> common_steps(const std::vector<std::span<const Step>>& ranks) {
  std::map<std::int64_t, std::size_t> counts;
  for (const std::span<const Step> steps : ranks) {
    for (const Step& step : steps) counts[step.number] += is_complete(step) ? 1 : 0;
  }
  std::vector<std::int64_t> common;
  for (const auto& [number, count] : counts) {
    if (count == ranks.size()) common.push_back(number);
  }
  return common;
}

}  // namespace

std::optional<SampledSteps> choose_sample(const std::vector<std::span<const Step>>& ranks, std::size_t fewest) {
  const std::vector<std::int64_t> numbers = common_steps(ranks);
  const std::vector<RunningBudget> budgets(ranks.begin(), ranks.end());
  for (std::size_t count = std::max<std::size_t>(1, fewest); 2 * count <= numbers.size(); count += 1 + (count / 50)) {
    std::optional<SampledSteps> best;
    double least = kSampleTolerance * static_cast<double>(ranks.size());
    for (std::size_t first = 0; first + count <= numbers.size(); first += 1 + (count / 50)) {
      const SampledSteps sample{numbers[first], numbers[first + count - 1]};
      double error = 0;
      for (const RunningBudget& budget : budgets) error += budget.error_of(sample);
      if (error < least) std::tie(least, best) = std::pair(error, sample);
    }
    if (best) return best;
  }
  return std::nullopt;
}

}  // namespace eaves::analysis
