#include "steps.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "eaves/base/error.h"
#include "eaves/base/text.h"

namespace eaves::analysis {
namespace {

using trace::GpuEvent;
using trace::HostEvent;

/// When each iteration's last optimizer finished. Optimizers that step one after another belong to one iteration.
std::vector<Nanoseconds> optimizer_ends(const Calls& calls) {
  std::vector<Nanoseconds> ends;
  bool computed = false;
  for (Index index = 0; index < calls.size(); ++index) {
    const HostEvent& event = calls.event(index);
    if (event.thread != calls.main_thread()) continue;
    if (calls[index].role == Role::OptimizerStep) {
      if (!ends.empty() && event.start < ends.back()) continue;
      if (computed || ends.empty()) ends.emplace_back();
      ends.back() = event.end;
      computed = false;
    } else if (calls.info(index).op.matrix || calls[index].in_backward || calls[index].role == Role::Compiled) {
      // Muon and Shampoo multiply matrices too. Inside a step, only a closure records a graph.
      const bool in_optimizer = !ends.empty() && event.start < ends.back();
      computed = computed || !in_optimizer || event.link != trace::kAbsent;
    }
  }
  return ends;
}

/// Kineto writes operators, then launches and kernels, each in order of time. A cut therefore takes everything after
/// the last launch that survived or, with no GPU events, after the last operator.
Nanoseconds last_sure_time(const Calls& calls) {
  Nanoseconds time = calls.start();
  for (Index index = 0; index < calls.size(); ++index) {
    if (calls.trace().gpu.empty() || calls[index].has_gpu_work) time = std::max(time, calls.event(index).start);
  }
  return time;
}

/// For GPU events whose launch is missing. Correlations count up, so the nearest earlier one tells when it was.
class LaunchOrder {
 public:
  explicit LaunchOrder(const trace::Trace& trace) {
    for (const GpuEvent& event : trace.gpu) {
      if (event.launch != kNone) launches_.emplace_back(event.correlation, trace.host[event.launch].start);
    }
    std::ranges::sort(launches_);
  }

  /// Nothing if it was queued before the recording began.
  [[nodiscard]] std::optional<Nanoseconds> launch_time(const GpuEvent& event) const {
    if (launches_.empty() || event.correlation == trace::kAbsent) return event.start;
    const auto after = std::ranges::lower_bound(launches_, event.correlation, {}, &Launch::first);
    return after == launches_.begin() ? std::nullopt : std::optional(std::prev(after)->second);
  }

 private:
  using Launch = std::pair<std::int64_t, Nanoseconds>;
  std::vector<Launch> launches_;
};

}  // namespace

std::optional<std::int64_t> step_number(std::string_view name) {
  return parse_integer(name.substr(name.find('#') + 1));
}

Steps::Steps(const Calls& calls, const std::optional<NumberSet>& wanted) : trace_(calls.trace()) {
  find_windows(calls);
  assign_gpu_events(calls);
  judge(calls);
  select(wanted);
  choose_device();
}

Index Steps::at(Nanoseconds time) const {
  // Callers ask in order of time, so the last answer is usually right again.
  thread_local Index last = 0;
  if (last < windows_.size() && time >= windows_[last].start && time <= windows_[last].end &&
      (last + 1 == windows_.size() || time < windows_[last + 1].start)) {
    return last;
  }
  const auto after = std::ranges::upper_bound(windows_, time, {}, &StepWindow::start);
  if (after == windows_.begin() || time > std::prev(after)->end) return kNone;
  last = static_cast<Index>(after - windows_.begin() - 1);
  return last;
}

void Steps::find_windows(const Calls& calls) {
  const trace::Trace& trace = calls.trace();
  const auto add = [this](std::string name, std::optional<std::int64_t> number, Nanoseconds start, Nanoseconds end) {
    const auto position = static_cast<std::int64_t>(windows_.size());
    windows_.push_back({std::move(name), number && *number >= 0 ? *number : position, start, end});
  };
  if (!trace.steps.empty()) {
    constexpr std::array kSources{StepSource::Profiler, StepSource::Function, StepSource::Repetition};
    source_ = kSources.at(static_cast<std::size_t>(trace.step_origin));
    for (const trace::Range& step : trace.steps) {
      const std::string_view name = trace.names[step.name];
      add(std::string(name), step_number(name), step.start, step.end);
    }
  } else if (const std::vector<Nanoseconds> ends = optimizer_ends(calls); ends.size() > 1) {
    source_ = StepSource::Optimizer;
    Nanoseconds start = calls.start();
    for (const Nanoseconds end : ends) {
      add(fmt::format("InferredStep#{}", windows_.size()), std::nullopt, std::exchange(start, end), end);
    }
  } else {
    add("the whole recording", 0, calls.start(), calls.end());
  }
}

void Steps::assign_gpu_events(const Calls& calls) {
  const trace::Trace& trace = calls.trace();
  std::optional<LaunchOrder> order;
  // done[k] is when the work launched before step k began is finished.
  std::vector<Nanoseconds> done(windows_.size() + 1, std::numeric_limits<Nanoseconds>::min());
  for (StepWindow& window : windows_) window.wall_end = window.end;
  gpu_steps_.reserve(trace.gpu.size());
  for (const GpuEvent& event : trace.gpu) {
    if (event.launch == kNone && !order) order.emplace(trace);
    std::optional<Nanoseconds> launched =
        event.launch != kNone ? trace.host[event.launch].start : order->launch_time(event);
    if (source_ == StepSource::None) launched = event.start;
    const Index step = launched ? at(*launched) : kNone;
    gpu_steps_.push_back(step);
    if (step != kNone) {
      windows_[step].wall_end = std::max(windows_[step].wall_end, event.end);
    } else {
      const auto next =
          launched ? std::ranges::upper_bound(windows_, *launched, {}, &StepWindow::start) : windows_.begin();
      Nanoseconds& finished = done[static_cast<std::size_t>(next - windows_.begin())];
      finished = std::max(finished, event.end);
    }
  }
  Nanoseconds previous_end = std::numeric_limits<Nanoseconds>::min();
  for (std::size_t step = 0; step < windows_.size(); ++step) {
    StepWindow& window = windows_[step];
    // Earlier work that outlasts the whole step ran beside it, on another stream, and did not hold it back.
    const Nanoseconds held_until = done[step] < window.wall_end ? done[step] : window.start;
    window.wall_start = std::max({window.start, held_until, previous_end});
    window.wall_end = std::max(window.wall_end, window.wall_start);
    previous_end = window.wall_end;
  }
}

void Steps::judge(const Calls& calls) {
  struct Counts {
    std::int64_t events = 0;
    std::int64_t launches = 0;
    std::int64_t lost = 0;
  };
  std::vector<Counts> counts(windows_.size());
  for (Index index = 0; index < calls.size(); ++index) {
    const Index step = at(calls.event(index).start);
    if (step == kNone) continue;
    const Call& call = calls[index];
    const bool launch = call.role == Role::KernelLaunch || call.role == Role::GraphLaunch;
    if (launch || calls.event(index).kind != trace::HostKind::Runtime) ++counts[step].events;
    if (launch) ++counts[step].launches;
    if (launch && call.lost_gpu_work) ++counts[step].lost;
  }
  const Nanoseconds whole_until =
      calls.trace().diagnostics[trace::Fault::CutShort] > 0 ? last_sure_time(calls) : calls.end();
  constexpr std::int64_t kOneIn = 20;
  for (std::size_t step = 0; step < windows_.size(); ++step) {
    StepWindow& window = windows_[step];
    const bool last = step > 0 && step + 1 == windows_.size();
    if (last && counts[step].events * kOneIn < counts[step - 1].events) {
      window.status = StepStatus::Stub;
    } else if (window.end > whole_until ||
               (counts[step].lost * kOneIn > counts[step].launches && !calls.trace().gpu.empty())) {
      window.status = StepStatus::Incomplete;
    }
  }
}

void Steps::select(const std::optional<NumberSet>& wanted) {
  filtered_ = wanted.has_value();
  if (wanted) {
    if (source_ == StepSource::None) throw UsageError("--step needs steps, and this trace marks none");
    std::vector<std::int64_t> numbers;
    for (StepWindow& window : windows_) {
      window.selected = wanted->contains(window.number);
      numbers.push_back(window.number);
    }
    if (trace_.own == trace::TimeSpan() && std::ranges::none_of(windows_, &StepWindow::selected)) {
      std::ranges::sort(numbers);
      throw UsageError(fmt::format("--step selects nothing: the steps are {}", format_ranges(numbers)));
    }
  }
  // Flawed steps make the mean only when there are no others.
  for (const StepStatus status : {StepStatus::Complete, StepStatus::Incomplete, StepStatus::Stub}) {
    if (budgeted_count_ > 0) break;
    for (StepWindow& window : windows_) {
      window.budgeted = window.selected && window.status == status && trace_.own.holds(window.start);
      budgeted_count_ += window.budgeted ? 1 : 0;
    }
  }
}

void Steps::choose_device() {
  Nanoseconds most = -1;
  for (Index index = 0; index < trace_.gpu.size();) {
    const trace::DeviceId device = trace_.gpu[index].device;
    Nanoseconds busy = 0;
    Nanoseconds until = trace_.gpu[index].start;
    for (; index < trace_.gpu.size() && trace_.gpu[index].device == device; ++index) {
      const GpuEvent& event = trace_.gpu[index];
      if (!counts_gpu_event(index) || event.end <= until) continue;
      busy += event.end - std::max(event.start, until);
      until = event.end;
    }
    if (busy > most) device_ = device;
    most = std::max(most, busy);
  }
}

}  // namespace eaves::analysis
