#include "activity.h"

#include <array>
#include <limits>
#include <utility>

namespace eaves::analysis {
namespace {

using trace::GpuEvent;
using trace::HostEvent;

/// Assumed. Work that takes longer than this to reach an idle GPU is waiting for something on the device.
constexpr Nanoseconds kLongestLaunchLatency = 50 * kMicrosecond;

Paint paint_for_gpu_job(const Call& call, bool main_thread) {
  if (call.role == Role::Input && main_thread) return {Line::Input, true};
  if (call.blocks) return {Line::Synchronization, true};
  return {is_label(call.role) ? Line::Python : Line::Launching};
}

Paint paint_for_cpu_job(const Call& call, const ops::OpInfo& op, bool main_thread) {
  if (call.role == Role::Input && main_thread) return {Line::Input, true};
  if (call.blocks) return {Line::Synchronization, true};
  if (is_label(call.role)) return {Line::Python};
  if (op.nesting == ops::Nesting::Communication) return {Line::Communication, true};
  if (call.role == Role::Copy) return {Line::Copies, true};
  if (op.nesting == ops::Nesting::Work) return {Line::Compute, true};
  const bool computes = call.hides_kernels() || (call.role == Role::Operator && op.nesting == ops::Nesting::Unknown);
  return {computes ? Line::Compute : Line::Launching};
}

/// The events from `first` up to `last` are one thread's. Python's time is left as gaps.
Segments paint_thread(const Calls& calls, Index first, Index last, bool drives_gpu) {
  struct Open {
    Index event;
    Paint paint;
    Index blamed;  // The outermost operator on this line, which is the one that a user would recognise.
  };
  Segments timeline;
  std::vector<Open> open;
  Nanoseconds now = 0;
  const auto paint_until = [&](Nanoseconds time) {
    if (!open.empty() && open.back().paint.line != Line::Python) {
      append(timeline, {now, time, open.back().blamed, open.back().paint.line});
    }
    now = time;
  };
  const auto close_until = [&](Index parent) {
    for (; !open.empty() && open.back().event != parent; open.pop_back())
      paint_until(calls.event(open.back().event).end);
  };
  for (Index index = first; index < last; ++index) {
    const HostEvent& event = calls.event(index);
    // Descendants follow their ancestor, so a parent that is not before it lies inside it.
    if (!open.empty() && open.back().paint.opaque && event.parent != kNone && event.parent >= open.back().event)
      continue;
    close_until(event.parent);
    paint_until(event.start);
    const Paint paint = paint_of(calls, index, drives_gpu);
    const bool continues = !open.empty() && open.back().paint.line == paint.line;
    open.push_back({index, paint, continues ? open.back().blamed : index});
  }
  close_until(kNone);
  return timeline;
}

/// Where threads or streams do different things at once, the line that comes first here stands.
bool covers(const Segment& a, const Segment& b) {
  constexpr auto kRanks = [] {
    constexpr std::array kOrder{Line::Compute,         Line::Input,     Line::Communication, Line::Copies,
                                Line::Synchronization, Line::Launching, Line::DeviceGaps,    Line::Python};
    std::array<std::size_t, kLines.size()> ranks{};
    for (std::size_t rank = 0; rank < kOrder.size(); ++rank) ranks[static_cast<std::size_t>(kOrder[rank])] = rank;
    return ranks;
  }();
  return kRanks[static_cast<std::size_t>(a.line)] < kRanks[static_cast<std::size_t>(b.line)];
}

/// Blames a GPU's gaps, which must be given in order.
class Blame {
 public:
  Blame(const Calls& calls, const HostActivity& host, Segments& out) : calls_(calls), host_(host), out_(out) {}

  /// The GPU had nothing queued from `start` to `end`.
  void starved(Nanoseconds start, Nanoseconds end) {
    // A wait drains the queue, and the idle time comes after it returns. Without the wait the host would have been
    // ahead by the time that it waited, so that much of the gap is the wait's doing.
    Nanoseconds head_start = 0;
    Index wait = kNone;
    bool first = true;
    host_.each_part(start, end, [&](Segment part) {
      if (std::exchange(first, false) && part.line == Line::Synchronization) {
        wait = part.event;
        head_start = start - calls_.event(wait).start;
      } else if (part.line != Line::Input && part.line != Line::Synchronization && head_start > 0) {
        const Nanoseconds lost = std::min(head_start, part.end - part.start);
        append(out_, {part.start, part.start + lost, wait, Line::Synchronization, part.phase});
        head_start -= lost;
      }
      append(out_, part);
    });
  }

 private:
  const Calls& calls_;
  const HostActivity& host_;
  Segments& out_;
};

}  // namespace

Paint paint_of(const Calls& calls, Index event, bool drives_gpu) {
  // Any thread that runs a graph may be the one to ask for its input.
  const bool main_thread = calls.runs_graphs() || calls.event(event).thread == calls.main_thread();
  return drives_gpu ? paint_for_gpu_job(calls[event], main_thread)
                    : paint_for_cpu_job(calls[event], calls.info(event).op, main_thread);
}

HostActivity::HostActivity(const Calls& calls, const Phases& phases, bool drives_gpu) : phases_(phases) {
  std::vector<Segments> threads;
  for (Index first = 0, last = 0; first < calls.size(); first = last) {
    const trace::ThreadId thread = calls.event(first).thread;
    bool matters = thread == calls.main_thread();  // Watchdog threads poll the runtime and hold nothing up.
    for (; last < calls.size() && calls.event(last).thread == thread; ++last) {
      matters = matters || (drives_gpu ? calls[last].has_gpu_work : calls.event(last).kind != trace::HostKind::Runtime);
      matters = matters || (calls.runs_graphs() && calls[last].role == Role::Input);
    }
    if (matters) threads.push_back(paint_thread(calls, first, last, drives_gpu));
  }
  painted_ = overlay(std::move(threads), covers);
}

Segments HostActivity::timeline() const {
  Segments timeline;
  timeline.reserve(2 * painted_.size() + phases_.timeline().size());
  each_part(std::numeric_limits<Nanoseconds>::min(), std::numeric_limits<Nanoseconds>::max(),
            [&](const Segment& part) { append(timeline, part); });
  return timeline;
}

Line line_of(trace::GpuKind kind) {
  constexpr std::array kLineOfKind{Line::Compute, Line::Communication, Line::Copies, Line::Copies};
  return kLineOfKind[static_cast<std::size_t>(kind)];
}

Segments gpu_busy(const trace::Trace& trace, std::span<const Index> events) {
  std::vector<Segments> layers(kLines.size());
  for (const Index index : events) {
    const GpuEvent& event = trace.gpu[index];
    const Line line = line_of(event.kind);
    append(layers[static_cast<std::size_t>(line)], {event.start, event.end, index, line});
  }
  return overlay(std::move(layers), covers);
}

Segments gpu_activity(const Calls& calls, const Phases& phases, const Segments& busy, const HostActivity& host) {
  const trace::Trace& trace = calls.trace();
  Segments timeline;
  timeline.reserve(2 * busy.size());
  Blame blame(calls, host, timeline);
  Nanoseconds now = calls.start();
  for (Segment work : busy) {
    const GpuEvent& event = trace.gpu[work.event];
    const HostEvent* launch = event.launch == kNone ? nullptr : &trace.host[event.launch];
    work.phase = launch != nullptr ? phases.at(trace.host[event.caller()].start) : Phase::Other;
    // A graph's operators are all launched at once.
    if (launch != nullptr) work.phase = phase_of(calls.stage(calls.owner(event))).value_or(work.phase);
    // Work with no launch was nearly always queued before the recording began.
    const Nanoseconds queued = launch != nullptr ? std::clamp(launch->end, now, work.start) : now;
    // For work that was queued late, its way to the device is part of launching.
    if (queued > now) {
      blame.starved(now, queued);
      append(timeline, {queued, std::min(work.start, queued + kLongestLaunchLatency), calls.owner(event),
                        Line::Launching, work.phase});
    }
    append(timeline, {now, work.start, kNone, Line::DeviceGaps, work.phase});
    append(timeline, work);
    now = work.end;
  }
  blame.starved(now, calls.end());
  return timeline;
}

}  // namespace eaves::analysis
