#include "eaves/analysis/budget.h"

#include <algorithm>

#include "eaves/base/statistics.h"

namespace eaves::analysis {

std::string_view to_string(Line line) {
  constexpr EnumArray<Line, std::string_view, kLines.size()> kNames{
      {"compute", "exposed_communication", "copies", "device_gaps", "input", "synchronization", "launching", "python"}};
  return kNames[line];
}

std::string_view to_string(Phase phase) {
  constexpr EnumArray<Phase, std::string_view, kPhases.size()> kNames{
      {"input", "forward", "backward", "optimizer", "other"}};
  return kNames[phase];
}

std::string_view to_string(StepStatus status) {
  constexpr EnumArray<StepStatus, std::string_view, 3> kNames{{"complete", "stub", "incomplete"}};
  return kNames[status];
}

std::string_view to_string(StepSource source) {
  constexpr EnumArray<StepSource, std::string_view, 5> kNames{
      {"profiler", "optimizer", "none", "function", "repetition"}};
  return kNames[source];
}

LineTimes Budget::lines() const {
  LineTimes sums;
  for (const LineTimes& phase : phases.values) {
    for (const Line line : kLines) sums[line] += phase[line];
  }
  return sums;
}

Budget mean_of(const std::vector<const Budget*>& budgets) {
  Budget mean;
  const auto count = static_cast<Nanoseconds>(budgets.size());
  // What one cell's division leaves over is carried into the next, so the cells sum to the mean of the totals.
  Nanoseconds carried = 0;
  for (const Phase phase : kPhases) {
    for (const Line line : kLines) {
      Nanoseconds& cell = mean.phases[phase][line];
      bool used = false;
      for (const Budget* budget : budgets) {
        cell += budget->phases[phase][line] / count;
        carried += budget->phases[phase][line] % count;
        used = used || budget->phases[phase][line] > 0;
      }
      if (!used) continue;
      cell += carried / count;
      carried %= count;
    }
  }
  return mean;
}

Spread spread_of(std::vector<Nanoseconds> values) {
  std::ranges::sort(values);
  return {values.front(), median(values), values.back()};
}

}  // namespace eaves::analysis
