// Where a step's time goes. Every instant of a step falls on exactly one line and in exactly one phase.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/units.h"

namespace eaves::analysis {

enum class Line : std::uint8_t {
  Compute,
  Communication,  ///< With no computation beside it.
  Copies,
  DeviceGaps,  ///< The GPU is idle although its next work is already queued.
  // The GPU is idle, or the CPU is not computing, while the host is busy with:
  Input,
  Synchronization,
  Launching,  ///< Operators and runtime calls; in a CPU job, the framework's dispatch.
  Python,
};
inline constexpr std::array kLines{Line::Compute, Line::Communication,   Line::Copies,    Line::DeviceGaps,
                                   Line::Input,   Line::Synchronization, Line::Launching, Line::Python};

enum class Phase : std::uint8_t { Input, Forward, Backward, Optimizer, Other };
inline constexpr std::array kPhases{Phase::Input, Phase::Forward, Phase::Backward, Phase::Optimizer, Phase::Other};

/// The names that scripts see: "exposed_communication", "forward".
std::string_view to_string(Line line);
std::string_view to_string(Phase phase);

/// A value for each member of an enumeration.
template <class Enum, class Value, std::size_t Size>
struct EnumArray {
  std::array<Value, Size> values{};
  Value& operator[](Enum key) { return values[static_cast<std::size_t>(key)]; }
  const Value& operator[](Enum key) const { return values[static_cast<std::size_t>(key)]; }
};

using LineTimes = EnumArray<Line, Nanoseconds, kLines.size()>;
inline Nanoseconds total(const LineTimes& lines) {
  return std::accumulate(lines.values.begin(), lines.values.end(), Nanoseconds{0});
}

struct Budget {
  EnumArray<Phase, LineTimes, kPhases.size()> phases;

  [[nodiscard]] LineTimes lines() const;
};

/// The mean, cell by cell, so that it still adds up.
Budget mean_of(const std::vector<const Budget*>& budgets);

enum class StepStatus : std::uint8_t {
  Complete,
  Stub,        ///< The profiler opened it as the recording ended.
  Incomplete,  ///< Many of its kernels are missing from the trace, or the file was cut inside it.
};
std::string_view to_string(StepStatus status);

struct Step {
  std::string name;
  std::int64_t number = 0;
  Nanoseconds start = 0;     ///< On the host, from the start of the recording.
  Nanoseconds duration = 0;  ///< On the host. The budget runs on until the step's last GPU work ends.
  StepStatus status = StepStatus::Complete;
  bool budgeted = false;  ///< It counts in the mean step.
  Budget budget;
  Nanoseconds budget_start = 0;  ///< Later than `start` while the GPU works on the step before.

  /// It counts among the steps' times, although a long recording's sample may leave it out of the mean.
  [[nodiscard]] bool is_timed() const { return budgeted || status == StepStatus::Complete; }
};

enum class StepSource : std::uint8_t {
  Profiler,    ///< ProfilerStep#N, or a range with a `step_num`.
  Optimizer,   ///< Inferred from the optimizer's steps.
  None,        ///< The whole recording stands for one step.
  Function,    ///< Inferred from the calls of a compiled function, in TensorFlow and JAX.
  Repetition,  ///< Inferred from the order of the kernels, in an export of Nsight Systems.
};
std::string_view to_string(StepSource source);

struct Spread {
  Nanoseconds minimum = 0;
  Nanoseconds median = 0;
  Nanoseconds maximum = 0;
};
/// `values` must not be empty.
Spread spread_of(std::vector<Nanoseconds> values);

/// Host work to which idle time was blamed.
struct IdleCause {
  Line line = Line::Python;
  std::string name;
  Nanoseconds time = 0;  ///< A step.
};

/// The mean of the budgeted steps.
struct MeanStep {
  std::string device;  ///< Whose time it is: the busiest GPU, or "cpu".
  int steps = 0;
  Budget budget;
  Spread spread;
  EnumArray<Line, Spread, kLines.size()> line_spreads;
  std::vector<IdleCause> idle_causes;  ///< Largest first.
  Nanoseconds host_transfers = 0;      ///< The part of Line::Copies that crosses between host and GPU.
  Nanoseconds pageable_transfers = 0;  ///< The part of that which uses pageable memory.
  double launches = 0;                 ///< GPU events a step; operators, in a CPU job.

  [[nodiscard]] bool on_gpu() const { return device != "cpu"; }
  [[nodiscard]] Nanoseconds duration() const { return total(budget.lines()); }
};

}  // namespace eaves::analysis
