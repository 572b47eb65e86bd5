#include "gpu_events.h"

#include <algorithm>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "communication_kernels.h"
#include "eaves/base/text.h"
#include "first_events.h"

namespace eaves::trace {
namespace {

bool launches_kernels(std::string_view name) {
  return contains(name, "Launch") && (contains(name, "Kernel") || contains(name, "Graph"));
}

/// A lazily filled table of `test(id)`.
class Memo {
 public:
  explicit Memo(std::size_t size) : answers_(size, kUnasked) {}
  bool get(StringId id, auto test) {
    if (answers_[id] == kUnasked) answers_[id] = test(id) ? 1 : 0;
    return answers_[id] == 1;
  }

 private:
  static constexpr std::uint8_t kUnasked = 2;
  std::vector<std::uint8_t> answers_;
};

}  // namespace

void mark_communication(Trace& trace) {
  Memo by_name(trace.names.size());
  for (GpuEvent& event : trace.gpu) {
    if (event.kind != GpuKind::Compute) continue;
    if (by_name.get(event.name, [&](StringId id) { return is_communication_kernel(trace.names[id]); })) {
      event.kind = GpuKind::Communication;
    }
  }
}

void clip_impossible_durations(Trace& trace, Nanoseconds recording_end) {
  // Neighbours on a stream overlap by microseconds, and the branches of a graph by milliseconds.
  constexpr Nanoseconds kLongestRealOverlap = 100 * kMillisecond;
  constexpr Nanoseconds kOverrunOfRecording = 10 * kMillisecond;
  // A file that does not say when it ended may have lost its last events, so it gets more room.
  Nanoseconds longest_overrun = kLongestRealOverlap;
  if (recording_end == 0) {
    longest_overrun = kSecond / 2;
    for (const HostEvent& event : trace.host) recording_end = std::max(recording_end, event.end);
    for (const Range& step : trace.steps) recording_end = std::max(recording_end, step.end);
    for (const GpuEvent& event : trace.gpu)
      recording_end = std::max(recording_end, trace.host.empty() ? event.end : event.start);
  }
  const auto outlasts_recording = [&](const GpuEvent& event, Nanoseconds margin) {
    return recording_end >= event.start && event.end - recording_end > margin;
  };
  IndexMap successors;
  for (auto index = static_cast<Index>(trace.gpu.size()); index-- > 0;) {
    GpuEvent& event = trace.gpu[index];
    const Index next =
        std::exchange(successors[pair_key(static_cast<std::uint32_t>(event.device), event.stream)], index);
    Nanoseconds end = event.end;
    if (next == kNone) {
      if (outlasts_recording(event, longest_overrun)) end = recording_end;
    } else if (const GpuEvent& successor = trace.gpu[next]; event.end > successor.end) {
      const Nanoseconds overlap = event.end - successor.start;
      if (overlap > kLongestRealOverlap ||
          (overlap > kOverrunOfRecording && outlasts_recording(event, kOverrunOfRecording))) {
        end = successor.start;
      }
    }
    if (std::exchange(event.end, end) != end) trace.diagnostics.add(Fault::ImpossibleDuration);
  }
}

void reconcile_device_numbers(Trace& trace) {
  if (trace.gpu.empty() || trace.gpu[0].device != trace.gpu.back().device) return;
  if (trace.header.gpus.size() != 1 || trace.header.gpus[0].id == trace.gpu[0].device) return;
  const DeviceId listed = trace.header.gpus[0].id;
  if (std::ranges::find(trace.memory, listed, &MemoryEvent::device) == trace.memory.end()) return;
  for (GpuEvent& event : trace.gpu) event.device = listed;
}

bool link_launches(Trace& trace) {
  // The first GPU event of each correlation receives the launch, and the rest of a graph's kernels copy it.
  const FirstEvents firsts(trace.gpu);

  Memo launchers(trace.names.size());
  const auto is_launcher = [&](const HostEvent& call) {
    return launchers.get(call.name, [&](StringId id) { return launches_kernels(trace.names[id]); });
  };
  const auto first_of = [&](const HostEvent& call) {
    return call.kind == HostKind::Runtime ? firsts.find(call.link) : kNone;
  };
  bool unique = true;
  for (Index index = 0; index < trace.host.size(); ++index) {
    const HostEvent& call = trace.host[index];
    if (call.kind != HostKind::Runtime) continue;
    if (const Index first = first_of(call); first != kNone) {
      Index& launch = trace.gpu[first].launch;
      const bool taken = launch != kNone && is_launcher(trace.host[launch]);
      if (taken && is_launcher(call) && call.parent != launch) unique = false;
      if (launch == kNone || (!taken && is_launcher(call))) launch = index;
    } else if (is_launcher(call)) {
      // A runtime call and the driver call inside it are one launch, and only one of them has the kernel.
      const bool inner = call.parent != kNone && trace.host[call.parent].kind == HostKind::Runtime;
      const bool delegates = index + 1 < trace.host.size() && trace.host[index + 1].parent == index &&
                             first_of(trace.host[index + 1]) != kNone;
      if (!inner && !delegates && trace.own.holds(call.start)) trace.diagnostics.add(Fault::LaunchWithoutKernel);
    }
  }

  for (GpuEvent& event : trace.gpu) {
    if (event.correlation != kAbsent) event.launch = trace.gpu[firsts.find(event.correlation)].launch;
    if (event.launch == kNone && trace.owns(event)) trace.diagnostics.add(Fault::KernelWithoutLaunch);
  }
  return unique;
}

}  // namespace eaves::trace
