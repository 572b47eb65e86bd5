// Puts every instant of the recording on a budget line.
#pragma once

#include <span>

#include "facts/calls.h"
#include "facts/phases.h"
#include "segments.h"

namespace eaves::analysis {

Line line_of(trace::GpuKind kind);

/// The line of an event's own time, and whether what runs beneath it shares that line.
struct Paint {
  Line line = Line::Python;
  bool opaque = false;
};
Paint paint_of(const Calls& calls, Index event, bool drives_gpu);

/// What the host did, over the whole recording. With `drives_gpu`, operators count as launching and not as computing.
class HostActivity {
 public:
  HostActivity(const Calls& calls, const Phases& phases, bool drives_gpu);

  /// Visits parts that tile the interval. A GPU job needs only those in which the GPU is idle.
  void each_part(Nanoseconds start, Nanoseconds end, auto visit) const {
    each_within(phases_.timeline(), start, end, [&](const Segment& phase) {
      Nanoseconds now = phase.start;
      const auto python_until = [&](Nanoseconds time) {
        if (time > now) visit(Segment{now, time, kNone, Line::Python, phase.phase});
      };
      each_within(painted_, phase.start, phase.end, [&](Segment part) {
        python_until(part.start);
        part.phase = phase.phase;
        visit(part);
        now = part.end;
      });
      python_until(phase.end);
    });
  }
  [[nodiscard]] Segments timeline() const;

 private:
  const Phases& phases_;
  Segments painted_;  // Python's time is left as gaps.
};

/// When `events`, all of one GPU and in order, kept it busy: compute covers communication, which covers copies.
Segments gpu_busy(const trace::Trace& trace, std::span<const Index> events);

/// `busy` with its phases set and its gaps blamed on what `host` was doing, over the whole recording.
Segments gpu_activity(const Calls& calls, const Phases& phases, const Segments& busy, const HostActivity& host);

}  // namespace eaves::analysis
