// Finds the steps, and decides which events the tables and the mean step cover.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "calls.h"
#include "eaves/analysis/budget.h"
#include "eaves/base/number_set.h"

namespace eaves::analysis {

struct StepWindow {
  std::string name;
  std::int64_t number = 0;
  Nanoseconds start = 0;  ///< On the host.
  Nanoseconds end = 0;
  /// From when the previous step's GPU work is done to when this step's is. Such windows never overlap.
  Nanoseconds wall_start = 0;
  Nanoseconds wall_end = 0;
  StepStatus status = StepStatus::Complete;
  bool selected = true;
  bool budgeted = false;
};

/// The 7 of "ProfilerStep#7".
std::optional<std::int64_t> step_number(std::string_view name);

class Steps {
 public:
  /// Throws UsageError if `wanted` names none of the steps, unless the trace is a part of a recording.
  Steps(const Calls& calls, const std::optional<NumberSet>& wanted);

  [[nodiscard]] StepSource source() const { return source_; }
  /// In order, and never empty: with StepSource::None, one window covers the recording.
  [[nodiscard]] std::span<const StepWindow> windows() const { return windows_; }
  /// The step in progress on the host at `time`, or kNone.
  [[nodiscard]] Index at(Nanoseconds time) const;
  /// The step that launched a GPU event, or kNone.
  [[nodiscard]] Index of_gpu_event(Index event) const { return gpu_steps_[event]; }

  /// Whether totals count a step. Unless the user chose steps, they also count what lies in none.
  [[nodiscard]] bool selected(Index step) const { return step == kNone ? !filtered_ : windows_[step].selected; }
  /// The same for what starts at `time` on the host, and for a GPU event. In a part, its context never counts.
  [[nodiscard]] bool counts(Nanoseconds time) const { return trace_.own.holds(time) && selected(at(time)); }
  [[nodiscard]] bool counts_gpu_event(Index event) const {
    return trace_.owns(trace_.gpu[event]) && selected(gpu_steps_[event]);
  }
  [[nodiscard]] bool budgeted(Index step) const { return step != kNone && windows_[step].budgeted; }
  /// At least 1.
  [[nodiscard]] int budgeted_count() const { return std::max(1, budgeted_count_); }
  /// Whose time the mean step divides: the GPU that is busy longest in the selected part, or else the CPU.
  [[nodiscard]] trace::DeviceId device() const { return device_; }

 private:
  void find_windows(const Calls& calls);
  void assign_gpu_events(const Calls& calls);
  void judge(const Calls& calls);
  void select(const std::optional<NumberSet>& wanted);
  void choose_device();

  const trace::Trace& trace_;
  StepSource source_ = StepSource::None;
  std::vector<StepWindow> windows_;
  std::vector<Index> gpu_steps_;

  bool filtered_ = false;
  int budgeted_count_ = 0;
  trace::DeviceId device_ = trace::kCpu;
};

}  // namespace eaves::analysis
