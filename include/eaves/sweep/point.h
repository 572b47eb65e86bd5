// One setting of a sweep, and what a step cost there. docs/methods/sweep.md defines every figure.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/units.h"

namespace eaves::sweep {

// The axes that eaves sets itself. Any other is a parameter of the command.
inline constexpr const char* kThreadsAxis = "threads";
inline constexpr const char* kRanksAxis = "ranks";
inline constexpr const char* kNodesAxis = "nodes";
inline constexpr const char* kDeviceAxis = "device";

/// Whether the axis counts what computes, so that throughput should rise in step with it.
inline bool is_concurrency(std::string_view axis) {
  return axis == kThreadsAxis || axis == kRanksAxis || axis == kNodesAxis;
}

struct AxisValue {
  std::string axis;
  std::string value;

  bool operator==(const AxisValue&) const = default;
};
/// In the order of the sweep's axes.
using Settings = std::vector<AxisValue>;

/// "threads=2 batch=16".
std::string to_string(const Settings& settings);
std::optional<std::string> value_on(const Settings& settings, std::string_view axis);

/// The limits of all the cores or devices that a point used.
struct JobRoofs {
  std::string hardware;  ///< "2 threads", "4 x NVIDIA A100".
  double flops_per_second = 0;
  double bytes_per_second = 0;
  bool maybe_low = false;
};

/// All calls of one operator in a profiled step: the mean rank's time, and the work of all ranks.
struct OperatorWork {
  std::string name;
  Nanoseconds time = 0;
  double flops = 0;
  double bytes = 0;
  Nanoseconds above_bound = 0;  ///< Less the least time that the roofs allow; 0 without roofs.

  [[nodiscard]] double flops_per_second() const { return flops * kSecond / static_cast<double>(time); }
  [[nodiscard]] std::optional<double> intensity() const;
};

/// An operator's self time, or a budget line such as "exposed communication".
struct TimeUse {
  std::string name;
  Nanoseconds time = 0;
};

struct StepFigures {
  Nanoseconds step = 0;       ///< The median, on the slowest rank. Positive.
  Nanoseconds step_low = 0;   ///< The lower quartile.
  Nanoseconds step_high = 0;  ///< The upper quartile.
  int timed_steps = 0;
  bool under_profiler = false;  ///< No step was timed without it.

  bool on_gpu = false;
  int ranks = 1;
  std::optional<int> threads;  ///< A rank's, as PyTorch reported them.

  std::optional<double> flops;  ///< This and the bytes are of all ranks.
  bool flops_complete = true;   ///< If not, they are a lower bound.
  std::optional<double> modelled_bytes;
  std::optional<double> dram_bytes;  ///< From hardware counters.
  bool dram_rough = false;           ///< The steps were too short for the counters' samples.
  std::optional<JobRoofs> roofs;

  std::optional<Bytes> peak_bytes;  ///< On the fullest device.
  bool peak_counts_older_blocks = true;
  Bytes allocator_slack = 0;      ///< Reserved beyond the peak.
  std::optional<Bytes> capacity;  ///< For one rank.

  std::vector<OperatorWork> operators;  ///< Those with a cost model; most time first.
  std::vector<TimeUse> uses;            ///< Of the mean rank's profiled step.
  /// That step's critical path, by replay. These have the same names at every point, and sum to it.
  std::vector<TimeUse> causes;

  int nodes = 1;
  bool gathers_weights = false;   ///< As FSDP does.
  std::optional<double> samples;  ///< This and the tokens are a step's, summed over the ranks.
  std::optional<double> tokens;
  std::optional<double> cpu_wait_share;
  bool busy_machine = false;  ///< Other programs took the CPUs that it needed.

  [[nodiscard]] std::optional<double> a_second(std::optional<double> a_step) const;
  [[nodiscard]] std::optional<double> bytes() const { return dram_bytes ? dram_bytes : modelled_bytes; }
  [[nodiscard]] std::optional<double> flops_per_second() const;
  [[nodiscard]] std::optional<double> intensity() const;
  /// The rate over the lower of the two roofs at this intensity.
  [[nodiscard]] std::optional<double> share_of_roof() const;
};

enum class PointStatus : std::uint8_t {
  Ok,
  Failed,
  TimedOut,
  OutOfMemory,
  NoSteps,      ///< The job ended well, but gave no step to measure.
  WrongDevice,  ///< It ran on a CPU where a GPU was asked for, or the reverse.
  Unreadable,   ///< Its trace could not be analysed.
  NotRun,       ///< The sweep was interrupted first.
};
/// "ok", "out_of_memory".
std::string_view to_string(PointStatus status);
std::optional<PointStatus> parse_point_status(std::string_view name);

struct SweepPoint {
  Settings settings;
  PointStatus status = PointStatus::NotRun;
  std::string message;  ///< What went wrong.
  std::string command;  ///< One shell line; empty for a trace from elsewhere.
  std::string path;     ///< What to give to `eaves analyze`.
  bool resumed = false;
  std::optional<StepFigures> figures;  ///< Set exactly when the status is Ok.
};

}  // namespace eaves::sweep
