#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <limits>
#include <map>

#include "eaves/base/statistics.h"
#include "rows.h"

namespace eaves::trace {
namespace {

using Ranges = std::vector<Range>;

/// The calls of the function that takes the most time, of those that are called again. The median call stands for all,
/// since the first may compile.
Ranges main_function(const Ranges& calls) {
  std::map<StringId, Ranges> by_name;
  for (const Range& call : calls) {
    Ranges& same = by_name[call.name];
    if (same.empty() || call.start >= same.back().end) same.push_back(call);
  }
  Ranges best;
  double most = 0;
  for (const auto& [name, same] : by_name) {
    std::vector<Nanoseconds> durations;
    durations.reserve(same.size());
    for (const Range& call : same) durations.push_back(call.end - call.start);
    const double time = static_cast<double>(low_median(durations)) * static_cast<double>(same.size());
    if (same.size() < 2 || time <= most) continue;
    most = time;
    best = same;
  }
  return best;
}

/// TPUs start a program microseconds apart, and a step must hold all of them.
Ranges across_devices(const std::vector<Ranges>& devices) {
  Ranges steps;
  for (const Ranges& own : devices) {
    if (own.size() > steps.size()) steps = own;
  }
  for (const Ranges& own : devices) {
    for (std::size_t step = 0; step < own.size() && own.size() == steps.size(); ++step) {
      steps[step].start = std::min(steps[step].start, own[step].start);
      steps[step].end = std::max(steps[step].end, own[step].end);
    }
  }
  return steps;
}

Ranges tpu_functions(const XPlaneRows& rows) {
  std::vector<Ranges> devices;
  devices.reserve(rows.tpu_programs.size());
  for (const Ranges& programs : rows.tpu_programs) devices.push_back(main_function(programs));
  return across_devices(devices);
}

Ranges host_functions(const Trace& trace) {
  Ranges calls;
  Nanoseconds end = 0;
  for (const HostEvent& event : trace.host) {
    end = std::max(end, event.end);
    const std::string_view name = trace.names[event.name];
    if (name.starts_with(kJaxCall) ||
        (name.starts_with(kEagerCall) && name.substr(kEagerCall.size()).starts_with(kTfFunction)))
      calls.push_back({event.start, event.end, event.name, event.thread});
  }
  std::ranges::stable_sort(calls, {}, &Range::start);
  Ranges steps = main_function(calls);
  if (!steps.empty()) steps.back().end = end;  // A call returns before its work is done.
  return steps;
}

/// "jit__lambda" is the program of "PjitFunction(<lambda>)".
bool is_call_of(std::string_view program, std::string_view name) {
  const auto letters = [](std::string_view text) {
    std::string kept(text);
    std::erase_if(kept, [](unsigned char letter) { return std::isalnum(letter) == 0; });
    return kept;
  };
  return name.starts_with(kJaxCall) &&
         letters(name.substr(kJaxCall.size())) == letters(program.substr(program.find('_') + 1));
}

struct QueuedRun {
  Nanoseconds called = 0;
  Nanoseconds done = 0;
};

/// The runs of the program that takes the CPU longest, in order.
std::vector<QueuedRun> queued_runs(const XPlaneRows& rows) {
  const auto main = std::ranges::max_element(rows.cpu_runs, {}, [](const auto& program) {
    double time = 0;
    for (const auto& [number, run] : program.second) time += static_cast<double>(run.end - run.start);
    return time;
  });
  if (main == rows.cpu_runs.end()) return {};
  Ranges runs;
  for (const auto& [number, run] : main->second) runs.push_back(run);
  std::ranges::sort(runs, {}, &Range::start);
  std::vector<Nanoseconds> calls;
  for (const HostEvent& event : rows.trace.host) {
    const bool repeats_parent = event.parent != kNone && rows.trace.host[event.parent].name == event.name;
    if (!repeats_parent && is_call_of(main->first, rows.trace.names[event.name])) calls.push_back(event.start);
  }
  std::ranges::sort(calls);
  std::vector<QueuedRun> queued;
  auto call = calls.begin();
  for (auto run = runs.begin(); run != runs.end() && call != calls.end(); ++run) {
    const bool called_before_recording = run->start < *call || runs.end() - run > calls.end() - call;
    queued.push_back({called_before_recording ? std::numeric_limits<Nanoseconds>::min() : *call++, run->end});
  }
  return queued;
}

/// JAX returns from a call before the CPU has run it. As on a GPU, a step then lasts from when the work before it is
/// done to when its own is.
void wait_for_runs(const XPlaneRows& rows, Ranges& steps) {
  const std::vector<QueuedRun> runs = queued_runs(rows);
  auto run = runs.begin();
  Nanoseconds done = std::numeric_limits<Nanoseconds>::min();
  const auto after_calls_until = [&](Nanoseconds time) {
    for (; run != runs.end() && run->called < time; ++run) done = std::max(done, run->done);
    return std::max(time, done);
  };
  for (Range& step : steps) {
    step.start = after_calls_until(step.start);
    step.end = after_calls_until(step.end);
  }
}

}  // namespace

void choose_steps(XPlaneRows& rows) {
  Trace& trace = rows.trace;
  const Ranges marked(trace.steps.begin(), trace.steps.end());
  // The host runs far ahead of a TPU, whose work has no launches to tie it to the host's steps.
  Ranges steps = across_devices(rows.tpu_steps);
  for (Range& step : steps) step.name = trace.names.intern(fmt::format("Step#{}", trace.names[step.name]));
  if (steps.empty()) {
    steps = tpu_functions(rows);
    if (!steps.empty()) trace.step_origin = StepOrigin::Function;
  }
  if (steps.empty()) steps = marked;
  if (steps.empty()) {
    for (const auto& [group, range] : rows.step_groups) {
      if (range)
        steps.push_back({range->start, range->end, trace.names.intern(fmt::format("Step#{}", group)), range->thread});
    }
  }
  if (steps.empty()) {
    steps = host_functions(trace);
    if (!steps.empty()) trace.step_origin = StepOrigin::Function;
  }

  std::ranges::stable_sort(
      steps, [](const Range& a, const Range& b) { return std::pair(a.start, b.end) < std::pair(b.start, a.end); });
  Ranges kept;
  for (Range step : steps) {
    if (!kept.empty()) {
      Range& previous = kept.back();
      if (step.end <= previous.end) continue;  // A library's mark inside the user's.
      previous.end = trace.step_origin == StepOrigin::Function ? step.start : std::min(previous.end, step.start);
    }
    if (trace.step_origin == StepOrigin::Function)
      step.name = trace.names.intern(fmt::format("InferredStep#{}", kept.size()));
    kept.push_back(step);
  }
  wait_for_runs(rows, kept);
  trace.steps = {};
  for (const Range& step : kept) {
    // The recording may end before the turn of its last calls.
    if (step.end > step.start || rows.cpu_runs.empty()) trace.steps.push_back(step);
  }
}

}  // namespace eaves::trace
